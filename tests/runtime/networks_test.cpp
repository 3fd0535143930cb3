// The paths that whole networks take: channels last, depthwise kernels, kept weights, shared heads and f16 activations.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "sessions.h"

namespace gradc {
namespace {

// An inverted residual block, as in MobileNet. `more` goes among the depthwise convolution's attributes.
std::string inverted_block(const std::string& dtype, int size, const std::string& more) {
  return fmt::format(R"({{
    "inputs": {{"x": {{"dtype": "{0}", "shape": [2, 8, 9, 19], "normal": [0, 1]}}}},
    "params": {{"widen": {{"dtype": "{0}", "shape": [24, 8, 3, 3], "normal": [0, 0.1]}},
                "filters": {{"dtype": "{0}", "shape": [24, 1, {1}, {1}], "normal": [0, 0.2]}},
                "narrow": {{"dtype": "{0}", "shape": [16, 24, 1, 1], "normal": [0, 0.2]}}}},
    "nodes": {{"a": {{"op": "conv2d", "args": ["x", "widen"], "padding": 1}}, "b": {{"op": "silu", "args": ["a"]}},
               "c": {{"op": "conv2d", "args": ["b", "filters"], "groups": 24, {2}}}, "d": {{"op": "gelu", "args": ["c"]}},
               "y": {{"op": "conv2d", "args": ["d", "narrow"]}}, "loss": {{"op": "mse", "args": ["y", 0]}}}},
    "outputs": ["y"], "loss": "loss"}})",
                     dtype, size, more);
}

// The largest error, over the largest value.
double relative_error(const Tensor& got, const Tensor& want) {
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    const double difference = std::abs(got.at(i).real - want.at(i).real);
    error = std::isnan(difference) ? INFINITY : std::max(error, difference);
    size = std::max(size, std::abs(want.at(i).real));
  }
  return error / size;
}

void check_against_reference(const std::string& graph, const std::vector<std::string>& steps, double tolerance) {
  for (const char* device : {"cpu", "vulkan"}) {
    Session reference = open_text(graph, "ref");
    Session session = open_text(graph, device);
    for (const std::string& step : steps) {
      const NamedTensors want = run_step(reference, step).tensors();
      const NamedTensors got = run_step(session, step).tensors();
      for (size_t i = 0; i < want.size(); ++i) {
        INFO(device, " ", step, " ", want[i].first);
        CHECK(relative_error(got.at(i).second, want[i].second) < tolerance);
      }
    }
  }
}

}  // namespace

TEST_CASE("depthwise convolutions between others, and their gradients") {
  check_against_reference(inverted_block("f32", 3, R"("padding": 1, "stride": 2)"), {R"({"grad": true})"}, 1e-5);
  check_against_reference(inverted_block("f32", 5, R"("padding": 3, "dilation": 2)"), {"{}"}, 1e-5);
  check_against_reference(inverted_block("f16", 7, R"("padding": 3)"), {"{}"}, 3e-3);
}

TEST_CASE("depthwise windows of each size and stride, which share their loads in different ways") {
  for (const int size : {2, 3, 5, 7}) {
    for (const int stride : {1, 2, 3}) {
      const std::string attributes = fmt::format(R"("padding": {}, "stride": {})", size / 2, stride);
      check_against_reference(inverted_block("f32", size, attributes), {"{}"}, 1e-5);
    }
  }
}

TEST_CASE("a packed copy of a weight follows every change to it") {
  check_against_reference(inverted_block("f32", 3, R"("padding": 1)"),
                          {"{}", R"({"set": {"filters": 0.25, "widen": {"normal": [0, 0.05]}}})",
                           R"({"update": {"optimizer": "sgd", "lr": 0.5}})", "{}", R"({"rebind": {"filters": -0.5}})"},
                          1e-4);
}

TEST_CASE("a weight that is packed for the matrix units follows every change to it") {
  const std::string graph = R"json({
    "inputs": {"x": {"dtype": "f16", "shape": [1100, 128], "normal": [0, 1]}},
    "params": {"w": {"dtype": "f16", "shape": [1536, 128], "normal": [0, 0.1]}},
    "nodes": {"y": "linear(x, w)"}, "outputs": ["y"]})json";
  check_against_reference(graph, {"{}", R"({"set": {"w": {"normal": [0, 0.5]}}})", R"({"rebind": {"w": -0.5}})"}, 2e-3);
}

TEST_CASE("activations between convolutions are stored with their channels last, and never copied") {
  const Plan plan = open_text(inverted_block("f32", 3, R"("padding": 1)"), "vulkan").plan({});
  REQUIRE(plan.kernels.size() == 3);
  const auto& depthwise = std::get<ContractionKernel>(plan.kernels[1].work);
  CHECK(depthwise.a.element.strides[0] == 1);
  CHECK(depthwise.epilogue.stores[0].access.element.strides[0] == 1);
}

TEST_CASE("heads that share their keys read them in place") {
  const std::string graph = R"({
    "inputs": {"x": {"shape": [2, 20, 6, 16], "normal": [0, 1]}},
    "params": {"k": {"shape": [2, 2, 1, 20, 16], "normal": [0, 1]}},
    "nodes": {"q": {"op": "transpose", "args": ["x"], "perm": [0, 2, 1, 3]},
              "spread": {"op": "broadcast", "args": ["k"], "shape": [2, 2, 3, 20, 16]},
              "keys": {"op": "reshape", "args": ["spread"], "shape": [2, 6, 20, 16]},
              "heads": {"op": "attention", "args": ["q", "keys", "keys"], "causal": true},
              "y": {"op": "transpose", "args": ["heads"], "perm": [0, 2, 1, 3]}, "loss": {"op": "mse", "args": ["y", 0]}},
    "outputs": ["y"], "loss": "loss"})";
  check_against_reference(graph, {"{}", R"({"grad": true})"}, 1e-5);
  CHECK(open_text(graph, "cpu").plan({}).kernels.size() == 1);
}

TEST_CASE("every f16 goes through sigmoid, silu and gelu to within rounding of the C library's result") {
  Tensor all(DType::F16, {1 << 16});
  for (int64_t i = 0; i < all.size(); ++i) {
    all.mutable_bytes()[2 * i] = static_cast<std::byte>(i);
    all.mutable_bytes()[2 * i + 1] = static_cast<std::byte>(i >> 8);
  }
  Session session = open_text(R"({"inputs": {"x": {"dtype": "f16", "shape": [65536]}},
    "nodes": {"a": {"op": "sigmoid", "args": ["x"]}, "b": {"op": "silu", "args": ["x"]}, "c": {"op": "gelu", "args": ["x"]}},
    "outputs": ["a", "b", "c"]})",
                              "vulkan");
  session.bind(NamedSpecs{{"x", {.source = source::Data{all}}}});
  const NamedTensors results = run_step(session).outputs;
  int64_t wrong = 0;
  for (int64_t i = 0; i < all.size(); ++i) {
    const double x = all.at(i).real;
    const std::array want = {1 / (1 + std::exp(-x)), x / (1 + std::exp(-x)),
                             x / 2 * std::erfc(-x / std::numbers::sqrt2)};
    for (size_t which = 0; which < want.size(); ++which) {
      const double got = results[which].second.at(i).real;
      const double last_place = std::ldexp(1, std::max(std::ilogb(want[which]), -14) - 10);
      const bool is_right = std::isfinite(want[which])
                                ? std::abs(got - want[which]) <= 0.52 * last_place
                                : got == want[which] || (std::isnan(got) && std::isnan(want[which]));
      if (!is_right && wrong++ == 0) MESSAGE(results[which].first, " of ", x, " is ", got, ", and not ", want[which]);
    }
  }
  CHECK(wrong == 0);
}

}  // namespace gradc
