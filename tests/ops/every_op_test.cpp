// Every op over odd sizes, broadcasts and strided views: against the reference, and against central differences.
#include <algorithm>
#include <cmath>

#include "backends/vulkan/vulkan_backend.h"
#include "fuzz/random_graph.h"
#include "fuzz/recipes.h"
#include "model/graph_file.h"
#include "numerics/compare.h"
#include "numerics/scales.h"
#include "ops/op.h"
#include "sessions.h"

namespace gradc {
namespace {

// Nothing, where the op does not take the dtype.
std::optional<Case> graph_of(const std::string& op, DType dtype, uint64_t seed, int64_t largest) {
  try {
    return fuzz::random_graph(seed, {.ops = 1, .largest = largest, .dtype = dtype, .only_op = op});
  } catch (const Error& error) {
    REQUIRE_MESSAGE((error.kind() == ErrorKind::BadInput && !is_float(dtype)), std::string(error.what()));
    return std::nullopt;
  }
}

uint64_t seed_for(const std::string& op, uint64_t trial) {
  for (const char letter : op) trial = trial * 131 + static_cast<uint64_t>(letter);
  return trial % 1000000;
}

void check_against_reference(const std::string& device, const std::vector<DType>& dtypes) {
  for (const fuzz::Recipe& recipe : fuzz::recipes()) {
    for (size_t trial = 0; trial < dtypes.size(); ++trial) {
      const uint64_t seed = seed_for(recipe.op, trial);
      const std::optional<Case> model = graph_of(recipe.op, dtypes[trial], seed, 3000);
      if (!model) continue;
      INFO(format_model(*model, "."));
      const Step step{.call = {.grad = model->loss.has_value()}};
      const NamedTensors got = open_model(*model, device, seed).call(step).tensors();
      const NamedTensors want = open_model(*model, "ref", seed).call(step).tensors();
      REQUIRE(got.size() == want.size());
      for (size_t i = 0; i < got.size(); ++i) {
        // The result can be no finer than what it was computed in.
        DType dtype = want[i].second.dtype();
        if (is_float(dtypes[trial]) && is_float(dtype) &&
            numerics::default_rtol(dtypes[trial]) > numerics::default_rtol(dtype)) {
          dtype = dtypes[trial];
        }
        numerics::Tolerance tolerance = {
            numerics::default_rtol(dtype),
            numerics::default_rtol(dtype) * numerics::Scales(want[i].second, dtype).whole()};
        // A gradient that is truly zero is all noise, on the scale of the terms that cancelled.
        tolerance.atol = std::max(tolerance.atol, tolerance.rtol / 10);
        const numerics::Comparison comparison = numerics::compare_tensors(got[i].second, want[i].second, tolerance);
        CHECK(got[i].second.dtype() == want[i].second.dtype());
        CHECK_MESSAGE(comparison.passed(), got[i].first, ": ", comparison.describe());
      }
    }
  }
}

// Along one random direction, which tests every element at once.
void check_slope(const Case& model, uint64_t seed) {
  constexpr double kStep = 1e-6;
  Session session = open_model(model, "ref", seed);
  fuzz::Dice dice(seed);
  for (const auto& entry : session.call({.call = {.grad = true}}).gradients) {
    const std::string& name = entry.first;
    const Tensor start = session.read(name);
    std::vector<double> direction(start.size());
    double predicted = 0;
    for (int64_t i = 0; i < start.size(); ++i) {
      direction[i] = static_cast<double>(dice.between(-1000, 1000)) / 1000;
      predicted += direction[i] * entry.second.at(i).real;
    }
    const auto loss_at = [&](double distance) {
      std::vector<double> moved = start.reals();
      for (size_t i = 0; i < moved.size(); ++i) moved[i] += distance * direction[i];
      const TensorSpec value{.source = source::Data{Tensor::of_reals(DType::F64, start.shape(), moved)}};
      session.set_random_counter(0);
      return session.call({.set = {{name, value}}, .call = {.outputs = {{*model.loss}}}}).outputs[0].second.at(0).real;
    };
    const double measured = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
    loss_at(0);
    CHECK_MESSAGE(std::fabs(measured - predicted) <= 1e-8 + 1e-6 * std::fabs(measured), name, ": ", predicted,
                  " against ", measured);
  }
}

// The gradient of these is not the function's slope.
bool has_slope(const std::string& op) { return op != "stop_gradient" && op != "cast"; }

bool bodies_have_slopes(const Model& model) {
  bool have = true;
  for_each_node(model, [&](const NodeDecl& node) { have &= model.symbols.contains(node.name) || has_slope(node.op); });
  return have;
}

// The same graph, with the square of a gradient as its loss.
Case second_order(Case model) {
  const auto param = std::ranges::find(model.tensors, Role::Param, &TensorDecl::role);
  if (param == model.tensors.end()) return model;
  const auto add = [&](const std::string& op, const std::vector<std::string>& args) {
    NodeDecl& node = model.nodes.emplace_back(NodeDecl{"second." + op, op});
    for (const std::string& arg : args) node.args.push_back({.name = arg});
    return node.name;
  };
  model.loss = add("sum", {add("square", {add("grad", {add("exp", {*model.loss}), param->name})})});
  model.link();
  return model;
}

}  // namespace

TEST_CASE("every op has a recipe") {
  for (const OpFamily& family : op_families()) {
    if (family.name == "host" || family.name.starts_with("onnx")) continue;
    for (const Op& op : family.ops)
      CHECK_MESSAGE(std::ranges::count(fuzz::recipes(), op.name, &fuzz::Recipe::op) == 1, op.name);
  }
}

TEST_CASE("every op on the CPU agrees with the reference") {
  using enum DType;
  check_against_reference("cpu",
                          {F32, F32, F32, F32, F32, F32, F64, F64, F16, BF16, I64, I32, I16, I8, U32, U16, U8, Bool});
}

TEST_CASE("every op on Vulkan agrees with the reference") {
  using enum DType;
  check_against_reference("vulkan", {F32, F32, F64, F16, I64, U8});
  CHECK(vulkan::validation_message_count() == 0);
}

TEST_CASE("first and second derivatives of every op match central differences") {
  for (const fuzz::Recipe& recipe : fuzz::recipes()) {
    if (!has_slope(recipe.op)) continue;
    for (uint64_t trial = 0; trial < 8; ++trial) {
      const uint64_t seed = seed_for(recipe.op, trial);
      const std::optional<Case> model = graph_of(recipe.op, DType::F64, seed, 400);
      if (!model || !model->loss || !bodies_have_slopes(*model)) continue;
      INFO(format_model(*model, "."));
      check_slope(*model, seed);
      check_slope(second_order(*model), seed);
    }
  }
}

TEST_CASE("random graphs agree fused and unfused, with and without reuse") {
  for (const std::string device : {"cpu", "vulkan"}) {
    for (uint64_t seed = 0; seed < (device == "cpu" ? 300U : 10U); ++seed) {
      const Case model = fuzz::random_graph(seed, {.dtype = DType::F64});
      INFO(device, "\n", format_model(model, "."));
      Session session = open_model(model, device, seed);
      const auto results = [&](bool fuse, bool reuse) {
        session.set_random_counter(0);
        return session.call({.call = {.grad = model.loss.has_value(), .options = {.fuse = fuse, .reuse = reuse}}})
            .tensors();
      };
      const NamedTensors fused = results(true, true);
      const NamedTensors apart = results(true, false);
      const NamedTensors unfused = results(false, true);
      // Fusion may skip the rounding between nodes of a narrow type.
      const bool casts = std::ranges::count(model.nodes, "cast", &NodeDecl::op) > 0;
      for (size_t i = 0; i < fused.size(); ++i) {
        CHECK_MESSAGE(fused[i].second.same_bits(apart[i].second), fused[i].first);
        const numerics::Tolerance tolerance = numerics::step_tolerance(casts ? DType::BF16 : fused[i].second.dtype());
        const numerics::Comparison comparison =
            numerics::compare_tensors(fused[i].second, unfused[i].second, tolerance);
        CHECK_MESSAGE(comparison.passed(), fused[i].first, ": ", comparison.describe());
      }
    }
  }
}

}  // namespace gradc
