// Work whose cost could grow with the square of its size, held to closed forms and to the size of its plan.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>

#include "backends/vulkan/codegen/lowering.h"
#include "sessions.h"

namespace gradc {
namespace {

const std::vector<std::string> kCompiling = {"cpu", "vulkan"};

// A graph whose loss is the sum over i of (i + 1) * sum(piece(i)), where each piece is a node that reads the param `w`.
std::string weighted_pieces(const std::string& shape, int count, const std::function<std::string(int)>& piece) {
  std::string nodes =
      R"("total0": {"op": "sum", "args": ["indices"]}, "sum0": {"op": "cast", "args": ["total0"], "dtype": "f32"})";
  std::string indices;
  for (int i = 0; i < count; ++i) {
    indices += fmt::format(R"(, "i{}": {{"dtype": "i64", "data": [{}, 3]}})", i, i);
    nodes += fmt::format(
        R"(, "p{0}": {2}, "s{0}": {{"op": "sum", "args": ["p{0}"]}}, "t{0}": {{"op": "mul", "args": ["s{0}", {1}]}},
                              "sum{1}": {{"op": "add", "args": ["sum{0}", "t{0}"]}})",
        i, i + 1, piece(i));
  }
  return fmt::format(
      R"({{"inputs": {{"indices": {{"data": [0]}}{}}}, "params": {{"w": {{"shape": {}, "data": 1}}}}, "nodes": {{{}}},
                         "outputs": ["sum{}"], "loss": "sum{}"}})",
      indices, shape, nodes, count, count);
}

// The positions that all of a plan's kernels visit, times the instructions at each.
int64_t work_of(const Plan& plan) {
  int64_t work = 0;
  for (const Kernel& kernel : plan.kernels) {
    if (const auto* map = std::get_if<MapKernel>(&kernel.work))
      work += element_count(map->space) * std::ssize(map->body.code);
    if (const auto* row = std::get_if<RowKernel>(&kernel.work))
      work += element_count(row->space) * std::ssize(row->body.code);
    if (const auto* product = std::get_if<ContractionKernel>(&kernel.work)) work += element_count(product->space);
    if (const auto* scatter = std::get_if<ScatterKernel>(&kernel.work))
      work += scatter->outer * (scatter->count + scatter->length) * scatter->inner;
  }
  return work;
}

Plan gradient_plan(const std::string& graph, const std::string& device = "cpu") {
  return open_text(graph, device).plan({.call = {.grad = true}});
}

void check_gradient(const std::string& graph, const Reals& want) {
  for (const std::string& device : kCompiling) {
    CAPTURE(device);
    Session session = open_text(graph, device);
    CHECK(run_step(session, R"({"grad": true})").gradients.at(0).second.reals() == want);
  }
  CHECK(work_of(gradient_plan(graph)) < 8 * std::ssize(want));
}

size_t count_shaders(const Plan& plan) {
  std::set<std::string> sources;
  for (const Kernel& kernel : plan.kernels) {
    for (const vulkan::Dispatch& dispatch : vulkan::lower_kernel(kernel, {}).dispatches)
      sources.insert(dispatch.shader.source);
  }
  return sources.size();
}

}  // namespace

TEST_CASE("the gradient of many takes from one tensor is one scatter") {
  constexpr int kTakes = 24;
  Reals want(size_t{500} * 4);
  for (int i = 0; i < kTakes; ++i) {
    for (int column = 0; column < 4; ++column) want[4 * i + column] += i + 1, want[4 * 3 + column] += i + 1;
  }
  check_gradient(weighted_pieces("[500, 4]", kTakes,
                                 [](int i) { return fmt::format(R"({{"op": "take", "args": ["w", "i{}"]}})", i); }),
                 want);
}

TEST_CASE("so is that of many slices that overlap") {
  constexpr int kSlices = 30;
  Reals want(size_t{3} * 1000);
  for (int i = 0; i < kSlices; ++i) {
    for (int element = 0; element < 3 * 7; ++element) want[element / 7 * 1000 + i + element % 7] += i + 1;
  }
  const auto window = [](int i) {
    return fmt::format(R"({{"op": "slice", "args": ["w"], "axis": 1, "start": {}, "stop": {}}})", i, i + 7);
  };
  check_gradient(weighted_pieces("[3, 1000]", kSlices, window), want);
}

TEST_CASE("the CPU adds a scatter's rows to their table in one pass") {
  constexpr int64_t kWidth = 520;
  for (const std::string_view dtype : {"f32", "f64", "i32"}) {
    Session session = open_text(fmt::format(R"json({{
      "inputs": {{"table": {{"dtype": "{0}", "shape": [600, {1}], "uniform": [-99, 99]}},
                  "rows": {{"dtype": "i32", "shape": [400, {1}], "uniform": [-99, 99]}},
                  "places": {{"dtype": "i64", "shape": [400], "uniform": [0, 600]}}}},
      "nodes": {{"y": "scatter(table, places, cast(rows, dtype={0}), reduce=add)"}}, "outputs": ["y"]}})json",
                                            dtype, kWidth),
                                "cpu");
    const Reals got = run_step(session).outputs.at(0).second.reals();
    const Reals table = session.read("table").reals();
    const Reals rows = session.read("rows").reals();
    const std::vector<int64_t> places = session.read("places").integers();
    Reals want(table.size());
    for (size_t i = 0; i < rows.size(); ++i) want[places[i / kWidth] * kWidth + i % kWidth] += rows[i];
    for (size_t i = 0; i < want.size(); ++i)
      want[i] = dtype == "f32" ? static_cast<float>(want[i] + table[i]) : want[i] + table[i];
    CHECK(got == want);
    CHECK(std::get<ScatterKernel>(session.inspect()->plan().kernels.back().work).base.has_value());
  }
}

TEST_CASE("a scatter by max or min visits each update once") {
  for (const std::string& device : kCompiling) {
    for (const bool is_max : {true, false}) {
      Session session = open_text(fmt::format(R"({{
        "inputs": {{"base": {{"shape": [300], "data": 0}}, "i": {{"dtype": "i64", "shape": [2000], "uniform": [0, 250]}}}},
        "params": {{"u": {{"shape": [2000], "normal": [0, 1]}}}},
        "nodes": {{"y": {{"op": "onnx.ScatterElements", "args": ["base", "i", "u"], "reduction": "{}"}}, "loss": {{"op": "sum", "args": ["y"]}}}},
        "outputs": ["y"], "loss": "loss"}})",
                                              is_max ? "max" : "min"),
                                  device);
      const CallResult result = run_step(session, R"({"grad": true})");
      const Reals updates = session.read("u").reals();
      const std::vector<int64_t> places = session.read("i").integers();
      Reals best(300);
      for (size_t i = 0; i < places.size(); ++i)
        best[places[i]] = is_max ? std::max(best[places[i]], updates[i]) : std::min(best[places[i]], updates[i]);
      Reals slopes;
      for (size_t i = 0; i < places.size(); ++i) slopes.push_back(updates[i] == best[places[i]] ? 1 : 0);
      CHECK(result.outputs.at(0).second.reals() == best);
      CHECK(result.gradients.at(0).second.reals() == slopes);
      CHECK(work_of(session.inspect()->plan()) < 50 * 2000);
    }
  }
}

TEST_CASE("TopK gives the start of a stable sort") {
  struct Case {
    const char* dtype;
    int64_t length, inner, k;
    bool largest;
  };
  for (const Case& each : {Case{"f32", 2500, 1, 100, true}, Case{"f16", 300, 3, 300, false},
                           Case{"i64", 40, 2, 1, true}, Case{"i8", 7, 1, 3, false}}) {
    for (const char* device : {"cpu", "vulkan", "ref"}) {
      INFO(each.dtype, " on ", device);
      Session session = open_text(fmt::format(R"({{
        "inputs": {{"whole": {{"dtype": "i32", "shape": [{}, {}], "uniform": [-40, 40]}}}},
        "nodes": {{"x": {{"op": "cast", "args": ["whole"], "dtype": "{}"}},
                   "y": {{"op": "onnx.TopK", "args": ["x"], "axis": 0, "k": {}, "largest": {}, "results": ["at"]}}}},
        "outputs": ["at"]}})",
                                              each.length, each.inner, each.dtype, each.k, each.largest),
                                  device);
      const std::vector<int64_t> got = run_step(session).outputs.at(0).second.integers();
      const std::vector<int64_t> keys = session.read("whole").integers();
      std::vector<int64_t> want(got.size());
      for (int64_t column = 0; column < each.inner; ++column) {
        std::vector<int64_t> order(each.length);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, {},
                                 [&](int64_t at) { return keys[at * each.inner + column] * (each.largest ? -1 : 1); });
        for (int64_t i = 0; i < each.k; ++i) want[i * each.inner + column] = order[i];
      }
      CHECK(got == want);
    }
  }
}

TEST_CASE("a long sum down a few columns takes several rows at once") {
  Session session = open_text(R"({"inputs": {"ones": {"shape": [2, 30, 42, 3], "data": 1}},
    "nodes": {"down": {"op": "cumsum", "args": ["ones"], "axis": 2}, "x": {"op": "cumsum", "args": ["down"], "axis": 3},
              "y": {"op": "sum", "args": ["x"], "axes": [1, 2]}}, "outputs": ["y"]})",
                              "cpu");
  const double first = 30 * 21 * 43;
  CHECK(run_step(session).outputs.at(0).second.reals() ==
        Reals{first, 2 * first, 3 * first, first, 2 * first, 3 * first});
  CHECK(format_extent(session.inspect()->plan().kernels.at(2)) == "252x30");
}

TEST_CASE("the gradient of a strided convolution multiplies no zeros") {
  const std::string graph = R"({
    "params": {"x": {"shape": [1, 8, 64, 64], "data": 1}, "w": {"shape": [32, 8, 8, 8], "data": 1}},
    "nodes": {"y": {"op": "conv2d", "args": ["x", "w"], "stride": 8}, "loss": {"op": "sum", "args": ["y"]}},
    "outputs": ["loss"], "loss": "loss"})";
  CHECK(work_of(gradient_plan(graph)) < 4 * (8 * 64 * 64 * 32));
}

TEST_CASE("steps and pieces that differ only in where they lie share their shaders") {
  const std::string lstm = R"({
    "inputs": {"x": {"shape": [4, 100, 16], "normal": [0, 1]}},
    "params": {"wi": {"shape": [128, 16], "normal": [0, 1]}, "wh": {"shape": [128, 32], "normal": [0, 1]}},
    "nodes": {"y": {"op": "lstm", "args": ["x", "wi", "wh"]}, "loss": {"op": "mse", "args": ["y", 0]}},
    "outputs": ["loss"], "loss": "loss"})";
  CHECK(count_shaders(gradient_plan(lstm, "vulkan")) <= 40);

  std::string pieces = R"("x")";
  for (int i = 1; i < 100; ++i) pieces += R"(, "x")";
  const std::string concat = fmt::format(R"({{"inputs": {{"x": {{"shape": [3, 5], "data": 1}}}},
    "nodes": {{"y": {{"op": "concat", "args": [{}], "axis": 1}}}}, "outputs": ["y"]}})",
                                         pieces);
  CHECK(count_shaders(open_text(concat, "vulkan").plan({})) <= 4);
}

TEST_CASE("a length that a large product decides is right for each new input") {
  const std::string graph = R"({
    "inputs": {"level": {"data": 25600}, "i": {"dtype": "i64", "data": [0]}},
    "params": {"ones": {"shape": [1, 256, 256], "data": 1}},
    "nodes": {
      "picked": {"op": "take", "args": ["ones", "i"]},
      "ramp": {"op": "cumsum", "args": ["picked"], "axis": 1},
      "product": {"op": "matmul", "args": ["ramp", "ones"]},
      "rows": {"op": "max", "args": ["product"], "axes": [0, 2]},
      "above": {"op": "gt", "args": ["rows", "level"]},
      "y": {"op": "onnx.NonZero", "args": ["above"]}},
    "outputs": ["y"]})";
  for (const char* device : {"cpu", "vulkan"}) {
    Session session = open_text(graph, device);
    CHECK(run_step(session).outputs.at(0).second.size() == 156);  // Row r holds 256 * (r + 1).
    CHECK(run_step(session, R"({"set": {"level": 65024}})").outputs.at(0).second.integers() ==
          std::vector<int64_t>{254, 255});
    check_fails([&] { run_step(session, R"({"set": {"i": [1]}})"); }, "out of range");
  }
}

}  // namespace gradc
