// Weights in blocks on every device, held to sums in f64 over the scalar decoders' values.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "sessions.h"

namespace gradc {
namespace {

// Random bytes, but for blocks whose scales would make the sums meaningless.
Tensor random_blocks(BlockFormat format, const Shape& shape, uint32_t seed = 1) {
  const BlockTraits& block = traits_of(format);
  Tensor bytes(DType::U8, shape_of_bytes(format, shape));
  std::mt19937 random(seed);
  std::vector<float> values(block.elements);
  for (int64_t start = 0; start < bytes.size(); start += block.bytes) {
    const std::span<std::byte> own = bytes.mutable_bytes().subspan(start, block.bytes);
    if (start >= 97 * block.bytes) {
      std::ranges::copy(bytes.bytes().subspan(static_cast<int64_t>(random() % 97) * block.bytes, block.bytes),
                        own.begin());
      continue;
    }
    do {
      std::ranges::generate(own, [&] { return static_cast<std::byte>(random()); });
      decode_blocks(format, own, values.data());
    } while (!std::ranges::all_of(values, [](float x) { return std::abs(x) < 4; }) ||
             std::ranges::all_of(values, [](float x) { return std::abs(x) < 0.01; }));
  }
  return Tensor::of_blocks(format, bytes);
}

Session open_with(const std::string& graph, const std::string& device, const NamedTensors& params) {
  Session session = open_text(graph, device);
  for (const auto& [name, value] : params) session.bind({{name, {.source = source::Data{value}}}});
  return session;
}

// x[rows, depth] times w[columns, depth], or with `across` times w[depth, columns].
std::vector<double> exact_product(const std::vector<double>& x, const Tensor& w, bool across = false) {
  const std::vector<double> weights = w.reals();
  const int64_t depth = w.shape()[across ? 0 : 1];
  const int64_t columns = w.size() / depth;
  std::vector<double> sums(x.size() / depth * columns);
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    for (int64_t k = 0; k < depth; ++k)
      sums[i] += x[i / columns * depth + k] * weights[across ? k * columns + i % columns : i % columns * depth + k];
  }
  return sums;
}

// As a part of the largest wanted value.
double relative_error(const Tensor& got, const std::vector<double>& want) {
  REQUIRE(got.size() == std::ssize(want));
  double error = 0;
  double largest = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double distance = std::abs(got.at(i).real - want[i]);
    error = std::isnan(distance) ? INFINITY : std::max(error, distance);
    largest = std::max(largest, std::abs(want[i]));
  }
  return error / largest;
}

constexpr double kSingle = 3e-6;

TEST_CASE("each format is decoded as it is loaded") {
  const std::string graph = R"json({
    "inputs": {"one": {"shape": [1, 512], "normal": [0, 1]}, "many": {"shape": [37, 512], "normal": [0, 1]},
               "rows": {"dtype": "i32", "data": [20, 0, 7]}},
    "params": {"w": {"shape": [21, 512]}},
    "nodes": {"a": "linear(one, w)", "b": "linear(many, w)", "picked": "take(w, rows)"},
    "outputs": ["a", "b", "picked"]})json";
  for (const std::string device : {"ref", "cpu", "vulkan"}) {
    for (const BlockTraits& block : all_block_formats()) {
      INFO(device, " ", block.name);
      const Tensor w = random_blocks(block.format, {21, 512});
      Session session = open_with(graph, device, {{"w", w}});
      const CallResult result = run_step(session);
      CHECK(relative_error(result.outputs[0].second, exact_product(session.read("one").reals(), w)) < kSingle);
      CHECK(relative_error(result.outputs[1].second, exact_product(session.read("many").reals(), w)) < kSingle);
      for (int64_t i = 0; const int64_t row : {20, 0, 7})
        CHECK(result.outputs[2].second.rows(i++, 1).same_bits(w.rows(row, 1).decoded()));
      CHECK(result.stats.arena_bytes < w.byte_size() / 2);
    }
  }
}

TEST_CASE("products with blocks have any number of rows, columns and blocks") {
  struct Sizes {
    BlockFormat format;
    int64_t rows, columns, depth;
  };
  using enum BlockFormat;
  for (const std::string device : {"cpu", "vulkan"}) {
    for (const Sizes& sizes :
         {Sizes{Q8_0, 1, 1, 32}, Sizes{Q4_0, 3, 1030, 96}, Sizes{Q6_K, 1, 9, 16384}, Sizes{Q4_K, 8, 70, 2048},
          Sizes{Q5_0, 130, 200, 96}, Sizes{F16, 70, 130, 64}, Sizes{F16, 2, 5, 7}, Sizes{Q4_K, 9, 3, 4096}}) {
      INFO(device, " ", name_of(sizes.format), " ", sizes.rows, "x", sizes.columns, "x", sizes.depth);
      const auto [format, rows, columns, depth] = sizes;
      const Tensor w = random_blocks(format, {columns, depth});
      Session session = open_with(fmt::format(R"json({{
        "inputs": {{"x": {{"shape": [{0}, {2}], "normal": [0, 1]}}}}, "params": {{"w": {{"shape": [{1}, {2}]}}}},
        "nodes": {{"y": "transpose(w @ transpose(x)) * 1e6"}}, "outputs": ["y"]}})json",
                                              rows, columns, depth),
                                  device, {{"w", w}});
      std::vector<double> want = exact_product(session.read("x").reals(), w);
      for (double& sum : want) sum *= 1e6;
      CHECK(relative_error(run_step(session).outputs[0].second, want) < kSingle);
    }
  }
}

TEST_CASE("activations and weights past the range of f16 are exact") {
  Tensor bytes = random_blocks(BlockFormat::Q8_0, {40, 64}).stored();
  bytes.set(1, Scalar::of_integer(0x7b));  // A scale of about 60,000.
  const Tensor w = Tensor::of_blocks(BlockFormat::Q8_0, bytes);
  for (const std::string device : {"cpu", "vulkan"}) {
    for (const double spread : {1e-20, 1e20}) {
      Session session = open_with(fmt::format(R"json({{
        "inputs": {{"x": {{"shape": [40, 64], "normal": [0, {}]}}}}, "params": {{"w": {{"shape": [40, 64]}}}},
        "nodes": {{"y": "linear(x, w)"}}, "outputs": ["y"]}})json",
                                              spread),
                                  device, {{"w", w}});
      CHECK(relative_error(run_step(session).outputs[0].second, exact_product(session.read("x").reals(), w)) < kSingle);
    }
  }
}

TEST_CASE("gradients pass through blocks, which have none of their own") {
  const Tensor w = random_blocks(BlockFormat::Q4_K, {24, 256});
  for (const std::string device : {"ref", "cpu", "vulkan"}) {
    INFO(device);
    Session session = open_with(R"json({
      "inputs": {"slopes": {"shape": [19, 24], "normal": [0, 1]}},
      "params": {"x": {"shape": [19, 256], "normal": [0, 1]}, "w": {"shape": [24, 256]}},
      "nodes": {"loss": "sum(linear(x, w) * slopes)"}, "outputs": ["loss"], "loss": "loss"})json",
                                device, {{"w", w}});
    const CallResult result = run_step(session, R"({"grad": true})");
    REQUIRE(result.gradients.size() == 1);
    CHECK(relative_error(result.gradients[0].second, exact_product(session.read("slopes").reals(), w, true)) < kSingle);
  }
}

TEST_CASE("a param may change between floats and any blocks") {
  const Tensor first = random_blocks(BlockFormat::Q8_0, {5, 64});
  const Tensor second = random_blocks(BlockFormat::Q8_0, {5, 64}, 2);
  const Tensor narrow = random_blocks(BlockFormat::F16, {5, 64});
  for (const std::string device : {"ref", "cpu", "vulkan"}) {
    Session session = open_text(R"json({
      "inputs": {"x": {"shape": [2, 64], "normal": [0, 1]}}, "params": {"w": {"shape": [5, 64]}},
      "nodes": {"y": "linear(x, w)", "loss": "sum(y)"}, "outputs": ["y"], "loss": "loss"})json",
                                device);
    for (const Tensor& w : {first, second, first.decoded(), random_blocks(BlockFormat::Q4_0, {5, 64}), narrow}) {
      session.bind({{"w", {.source = source::Data{w}}}});
      CHECK(relative_error(run_step(session).outputs[0].second, exact_product(session.read("x").reals(), w)) < kSingle);
      CHECK(run_step(session).stats.recorded == 0);
    }
    // Narrow floats are not quantised, so they are trained.
    CHECK(run_step(session, R"({"grad": true})").gradients.size() == 1);
    CHECK(relative_error(run_step(session).outputs[0].second, exact_product(session.read("x").reals(), narrow)) <
          kSingle);
  }
}

TEST_CASE("a feed-forward layer of one token is two waves on Vulkan") {
  const std::string graph = R"json({
    "inputs": {"x": {"shape": [1, 256], "normal": [0, 1]}},
    "params": {"gain": {"shape": [256], "uniform": [0.05, 0.1]}, "gate": {"shape": [1280, 256]},
               "up": {"shape": [1280, 256]}, "down": {"shape": [256, 1280]}},
    "nodes": {"n": "rms_norm(x, gain)", "y": "x + linear(silu(linear(n, gate)) * linear(n, up), down)"},
    "outputs": ["y"]})json";
  const NamedTensors params = {{"gate", random_blocks(BlockFormat::Q4_K, {1280, 256})},
                               {"up", random_blocks(BlockFormat::Q8_0, {1280, 256})},
                               {"down", random_blocks(BlockFormat::Q6_K, {256, 1280})}};
  Session reference = open_with(graph, "ref", params);
  const std::vector<double> want = run_step(reference).outputs[0].second.reals();
  Session session = open_with(graph, "vulkan", params);
  CHECK(relative_error(run_step(session).outputs[0].second, want) < kSingle);
  CHECK(session.inspect()->plan().kernels.size() == 3);
  CHECK(session.inspect()->plan().kernels.back().wave == 1);
  CHECK(relative_error(run_step(session, R"({"matmul_precision": "f16"})").outputs[0].second, want) < 3e-3);
}

TEST_CASE("on Vulkan a product with a vector rotates its pairs and writes them to a cache") {
  const std::string graph = R"json({
    "inputs": {"x": {"shape": [1, 64], "normal": [0, 1]}, "at": {"dtype": "i32", "data": [2]}},
    "params": {"w": {"shape": [24, 64]}},
    "state": {"keys": {"shape": [4, 3, 8], "data": 7, "next": "written"}},
    "nodes": {"k": "rope(reshape(linear(x, w), shape=[1, 3, 8]), at, axis=0, interleaved=true)",
              "written": "update_slice(keys, k, at)"},
    "outputs": ["at"]})json";
  const NamedTensors params = {{"w", random_blocks(BlockFormat::Q5_0, {24, 64})}};
  Session reference = open_with(graph, "ref", params);
  run_step(reference);
  Session session = open_with(graph, "vulkan", params);
  run_step(session);
  const Kernel& last = session.inspect()->plan().kernels.back();
  CHECK((last.update && kind_of(last) == "contraction"));
  CHECK_THROWS_AS(run_step(session, R"({"set": {"at": [4]}})"), Error);
  CHECK(relative_error(session.read("keys"), reference.read("keys").reals()) < kSingle);
}

}  // namespace
}  // namespace gradc
