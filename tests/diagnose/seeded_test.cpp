// Errors of every size, seeded into each kind of kernel: diff must find them, and nothing in kernels that are right.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "diagnose/diff.h"
#include "graph/views.h"
#include "load/load.h"
#include "ops/op.h"
#include "ops/op_call.h"
#include "planted.h"

namespace gradc::seeded {
namespace {

using Kind = diagnose::Fault::Kind;

constexpr int64_t kKeys = 24;
constexpr int64_t kPaddedRows = 5;

// `node` may read x[48, 64], w[64, 48] and i[48].
Case model_with(std::string_view node, std::string_view dtype) {
  return model_of(fmt::format(R"({{"inputs": {{"x": {{"shape": [48, 64], "dtype": "{1}", "normal": [0, 1]}},
                                               "w": {{"shape": [64, 48], "dtype": "{1}", "normal": [0, 1]}},
                                               "i": {{"shape": [48], "dtype": "i32", "uniform": [0, 8]}}}},
                                   "params": {{"table": {{"shape": [8, 64], "dtype": "{1}", "normal": [0, 1]}}}},
                                   "nodes": {{"y": {0}, "rows": {{"op": "take", "args": ["table", "i"]}},
                                              "loss": {{"op": "mse", "args": ["rows", "x"]}}}},
                                   "outputs": ["y"], "loss": "loss", "steps": [{{"grad": true}}]}})",
                              node, dtype));
}

struct PaddedAttention {
  std::string dtype = "f32";
  std::string fill = "-3.4028234663852886e38";
  std::string attributes{};
  bool keeps = false;
  int key_heads = 2;

  // The first rows are wholly masked, and the first keys in the others.
  Case model() const {
    std::string mask;
    for (int64_t i = 0; i < kKeys * kKeys; ++i)
      mask += (i > 0 ? ", " : "") + (std::min(i / kKeys, i % kKeys) < kPaddedRows ? fill : "0");
    const auto heads = [&](int count) {
      return fmt::format(R"({{"shape": [{}, {}, 16], "dtype": "{}", "normal": [0, 1]}})", count, kKeys, dtype);
    };
    return model_of(fmt::format(
        R"({{"inputs": {{"mask": {{"shape": [{0}, {0}], "dtype": "f32", "data": [{1}]}}, "pull": {2},
                         "odds": {{"shape": [{0}, {0}], "normal": [0, 1]}}}},
             "params": {{"q": {2}, "k": {3}, "v": {3}}},
             "nodes": {{"keep": {{"op": "lt", "args": ["odds", 0.5]}},
                        "y": {{"op": "attention", "args": ["q", "k", "v", "mask"{4}]{5}}},
                        "pulled": {{"op": "mul", "args": ["y", "pull"]}}, "loss": {{"op": "sum", "args": ["pulled"]}}}},
             "outputs": ["y"], "loss": "loss", "steps": [{{"grad": true}}]}})",
        kKeys, mask, heads(2), heads(key_heads), keeps ? R"(, "keep")" : "", attributes));
  }
};

// Edits a result of each kernel of a kind, as if the kernel had computed that.
Plant editing(std::string_view kind, size_t result, const std::function<void(Tensor&)>& edit) {
  return {.after = [=](Device& device, const Launch& launch, const Plan& plan, std::span<const Location> buffers) {
    for (size_t k = launch.first_kernel; k < std::min(launch.end_kernel, plan.kernels.size()); ++k) {
      if (kind_of(plan.kernels[k]) != kind) continue;
      std::vector<BufferId> written = buffers_written(plan.kernels[k]);
      std::ranges::sort(written, {}, [&](BufferId id) { return plan.buffers[id].node; });
      if (result >= written.size()) continue;
      const Node& node = plan.program.graph[plan.buffers[written[result]].node];
      Tensor value(node.dtype, node.shape);
      if (!is_float(node.dtype)) continue;
      device.read(buffers[written[result]], value.mutable_bytes());
      edit(value);
      device.write(buffers[written[result]], value.bytes());
    }
  }};
}

void scale_element(Tensor& value, int64_t index, double factor) {
  value.set(index, Scalar::of_real(value.at(index).real * factor));
}

diagnose::DiffResult checking_kernels(const Case& model, const Plant& plant,
                                      MatmulPrecision precision = MatmulPrecision::F32) {
  diagnose::Trial trial = trial_of(model, pool_with(plant));
  trial.steps[0].call.options.matmul_precision = precision;
  trial.steps[0].call.options.reuse = false;  // So that an edit after a launch finds its value still there.
  return diagnose::diff_devices(trial, {.devices = {"ref", plant.device}, .blame = false, .every_kernel = true});
}

std::string complaint_of(const diagnose::DiffResult& result) {
  return result.fault ? diagnose::format_fault(*result.fault, "ref") : "";
}

// One element is made wrong by a share of itself, from 1 down to `finest`.
void check_found(const Case& model, std::string_view kind, size_t result, double finest,
                 MatmulPrecision precision = MatmulPrecision::F32) {
  CHECK(complaint_of(checking_kernels(model, {}, precision)).empty());
  for (const double share : {1.0, std::sqrt(finest), finest}) {
    INFO(fmt::format("result {} of {}, wrong by {}", result, kind, share));
    const Plant plant = editing(kind, result, [share](Tensor& value) {
      const std::vector<double> reals = value.reals();
      const auto largest = std::ranges::max_element(reals, {}, [](double x) { return std::abs(x); });
      scale_element(value, largest - reals.begin(), 1 + share);
    });
    const diagnose::Fault fault =
        checking_kernels(model, plant, precision).fault.value_or(diagnose::Fault{.kind = Kind::Failure});
    CHECK(fault.kind == Kind::WrongKernel);
    CHECK(fault.kernel_summary.starts_with(fmt::format("{} ", kind)));
  }
}

// f32 rounds by 1.2e-7, and f16 by 1e-3. A sum's own error is some tens of roundings in f32.
TEST_CASE("a seeded error is found in a map, a row, a contraction, a scan and a scatter") {
  for (const std::string_view dtype : {"f32", "f16"}) {
    CAPTURE(dtype);
    const auto finest = [&](double in_f32) { return dtype == "f32" ? in_f32 : 3e-3; };
    const auto found = [&](std::string_view node, std::string_view kind, double share) {
      check_found(model_with(node, dtype), kind, 0, share);
    };
    found(R"({"op": "tanh", "args": ["w"]})", "map", finest(4e-6));
    found(R"({"op": "softmax", "args": ["w"]})", "row", finest(2e-5));
    found(R"({"op": "matmul", "args": ["x", "w"]})", "contraction", finest(2e-5));
    found(R"({"op": "cumsum", "args": ["w"], "axis": 0})", "scan", 2e-5);
    found(R"({"op": "neg", "args": ["w"]})", "scatter", 2e-5);
  }
}

// Bytes from 32 to 47 make scales of a sensible size. The worst that quantising could do here is a tenth of a result.
TEST_CASE("a seeded error is found in a product that may quantise, whose own rounding is allowed") {
  for (const BlockFormat format : {BlockFormat::Q8_0, BlockFormat::Q4_K}) {
    CAPTURE(name_of(format));
    const Case model = model_of(fmt::format(
        R"({{"inputs": {{"x": {{"shape": [5, 512], "normal": [0, 1]}}}},
             "params": {{"bytes": {{"shape": [24, {1}], "dtype": "u8", "uniform": [32, 48]}}}},
             "nodes": {{"w": {{"op": "dequantise", "args": ["bytes"], "format": "{0}"}},
                        "y": {{"op": "einsum", "args": ["x", "w"], "equation": "mk,nk->mn"}}}},
             "outputs": ["y"], "steps": [{{}}]}})",
        name_of(format), shape_of_bytes(format, {512})[0]));
    check_found(model, "contraction", 0, 0.03, MatmulPrecision::Int8);
  }
}

TEST_CASE("a seeded error is found in attention and in each of its gradients") {
  for (const std::string dtype : {"f32", "f16"}) {
    CAPTURE(dtype);
    const Case model = PaddedAttention{dtype}.model();
    const double finest = dtype == "f32" ? 5e-5 : 5e-3;
    check_found(model, "attention", 0, finest);
    for (const size_t gradient : {0, 1, 2}) check_found(model, "attention_back", gradient, finest);
  }
}

// A log-sum-exp that has absorbed the logarithm of its total makes each weight 1, and the gradient `kKeys` too large.
TEST_CASE("a wrong gradient in a row that a low mask hides is found") {
  const Plant forgets_totals = editing("attention", 1, [](Tensor& totals) {
    for (int64_t row = 0; row < kPaddedRows; ++row) totals.set(2 * row + 1, {});
  });
  for (const std::string dtype : {"f32", "f16", "bf16"}) {
    for (const std::string fill : {"-3.4028234663852886e38", "-1e30", "-1e9"}) {
      INFO(dtype, " with ", fill);
      const Case model = PaddedAttention{dtype, fill}.model();
      CHECK(complaint_of(checking_kernels(model, forgets_totals)).starts_with("on cpu, 'y' (attention)"));
      for (const double factor : {double{kKeys}, dtype == "f32" ? 1.001 : 1.25}) {
        const Plant scales_a_row = editing("attention_back", 0, [factor](Tensor& dq) {
          for (int64_t i = 0; i < dq.shape().back(); ++i) scale_element(dq, i, factor);
        });
        const diagnose::Fault fault =
            checking_kernels(model, scales_a_row).fault.value_or(diagnose::Fault{.kind = Kind::Failure});
        CHECK(fault.kind == Kind::WrongKernel);
        CHECK(fault.subject == "the gradient of 'y' (attention)");
      }
    }
  }
}

// Changes the attention primitives and their kernels alike, as if a pass had done it.
Plant rescaling(bool backward, double scale) {
  return {.on_record = [=](Plan& plan, std::span<Location> /*buffers*/) {
    for (Kernel& kernel : plan.kernels) {
      // Copies of a graph share its nodes, so the executable's own plan changes too.
      auto& primitive = const_cast<Primitive&>(plan.program.graph[kernel.nodes.front()].primitive);
      if (auto* work = std::get_if<AttentionKernel>(&kernel.work); work != nullptr && !backward)
        work->scale = std::get<prim::Attention>(primitive).scale = scale;
      if (auto* work = std::get_if<AttentionBackKernel>(&kernel.work); work != nullptr && backward)
        work->forward.scale = std::get<prim::AttentionBack>(primitive).forward.scale = scale;
    }
  }};
}

TEST_CASE("a pass that changes what attention means is found") {
  for (const bool half_products : {false, true}) {
    for (const bool backward : {false, true}) {
      INFO("half products: ", half_products, ", backward: ", backward);
      const Plant plant = rescaling(backward, half_products ? 0.3 : 0.251);
      const diagnose::Fault fault = checking_kernels(PaddedAttention{}.model(), plant,
                                                     half_products ? MatmulPrecision::F16 : MatmulPrecision::F32)
                                        .fault.value_or(diagnose::Fault{});
      CHECK(fault.kind == Kind::Miscompiled);
      CHECK(fault.subject == (backward ? "the gradient of 'y' (attention)" : "'y' (attention)"));
    }
  }
}

// The kernel gives a gradient for each head, and the decomposition only their sum. The faulty gradient is the only one.
TEST_CASE("a pass that changes the gradient of keys that heads share is found there") {
  const Case model = model_of(R"({
    "inputs": {"q": {"shape": [4, 8, 16], "normal": [0, 1]}, "v": {"shape": [1, 8, 16], "normal": [0, 1]}},
    "params": {"w": {"shape": [1, 8, 16], "normal": [0, 1]}},
    "nodes": {"k": {"op": "tanh", "args": ["w"]}, "y": {"op": "attention", "args": ["q", "k", "v"]},
              "loss": {"op": "mse", "args": ["y", "q"]}},
    "outputs": ["y"], "loss": "loss", "steps": [{"grad": true}]})");
  CHECK(complaint_of(checking_kernels(model, {})).empty());
  const diagnose::Fault fault = checking_kernels(model, rescaling(true, 0.251)).fault.value_or(diagnose::Fault{});
  CHECK(fault.kind == Kind::Miscompiled);
  CHECK(fault.subject == "the gradient of 'y' (attention)");
}

TEST_CASE("a gradient of hidden rows that is wrong in the kernel and in its meaning alike is found") {
  Op& op = const_cast<Op&>(find_op("attention"));
  const auto right = op.build;
  // The two sides must differ, and only the decomposition can be reached from here.
  op.build = [&](OpCall& call) -> Results {
    const Value y = right(call)[0];
    auto& how = const_cast<prim::Attention&>(*y.arg(prim::Decomposable::kKernel).node().as<prim::Attention>());
    static const auto decomposition = how.decomposition;
    how.decomposition = [](const prim::Attention& attention, const std::vector<Value>& operands) {
      const Value output = decomposition(attention, operands);
      return with_gradient(output, {output}, [](const GradientRequest& of) {
        return std::vector{where(positions_along(of.gradient, 1) < kPaddedRows, of.gradient / kKeys, of.gradient)};
      });
    };
    return y;
  };
  const diagnose::Fault fault = checking_kernels(PaddedAttention{}.model(), {}).fault.value_or(diagnose::Fault{});
  op.build = right;
  CHECK(fault.kind == Kind::Miscompiled);
  CHECK(fault.subject == "the gradient of 'y' (attention)");
}

// With a mask of -1e9, the reference keeps scores that f32 absorbs, so the results differ and every check runs.
TEST_CASE("right attention raises no alarm") {
  const std::vector<PaddedAttention> cases = {
      {.fill = "-1e9"},
      {.fill = "-1e9", .attributes = R"(, "causal": true)", .key_heads = 1},
      {.fill = "-65504", .attributes = R"(, "softmax": "plain")", .keeps = true},
      {.fill = R"("-inf")", .attributes = R"(, "softmax": "guarded", "scale": 3)", .keeps = true},
      {.attributes = R"(, "causal": true)"}};
  const std::vector<std::string> precisions = {"f32", "f16", "bf16", "half products"};
  for (const std::string device : {"cpu", "vulkan:0"}) {
    for (size_t number = 0; PaddedAttention each : cases) {
      // Shaders are slow to compile.
      for (const std::string& precision : device == "cpu" ? precisions : std::vector{precisions[number++ % 4]}) {
        INFO(device, ", ", precision, ", ", each.fill, each.attributes);
        const bool half_products = precision == "half products";
        each.dtype = half_products ? "f32" : precision;
        const diagnose::DiffResult result = checking_kernels(
            each.model(), {.device = device}, half_products ? MatmulPrecision::F16 : MatmulPrecision::F32);
        CHECK_MESSAGE(result.passed, complaint_of(result));
      }
    }
  }
}

TEST_CASE("a causal kernel that spreads a NaN into the future is not called wrong") {
  const PaddedAttention spoilt = {.fill = R"("-inf")", .attributes = R"(, "softmax": "plain", "causal": true)"};
  CHECK(checking_kernels(spoilt.model(), {}).fault.value_or(diagnose::Fault{}).kind == Kind::NonFinite);
}

}  // namespace
}  // namespace gradc::seeded
