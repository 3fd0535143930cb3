// ONNX's activations, and Dropout.
#include <cmath>
#include <limits>

#include "onnx/operators/families.h"
#include "support/error.h"

namespace gradc::onnx {
namespace {

double largest_finite(DType dtype) {
  if (dtype == DType::F16) return f16_to_float(0x7bff);
  if (dtype == DType::BF16) return bf16_to_float(0x7f7f);
  return dtype == DType::F32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

// A bound that is left out is the dtype's own, so no infinity gets through. As in PyTorch, x has no gradient on a
// bound.
Value build_clip(OpCall& call) {
  const Value x = call[0];
  const auto bound = [&](std::string_view name, double side) {
    const Value given = scalar_setting(call, name, x.dtype());
    return given || !is_float(x.dtype()) ? given : number_like(x, side * largest_finite(x.dtype()));
  };
  const Value low = bound("min", -1);
  const Value high = bound("max", 1);
  if (!is_float(x.dtype())) return clamp(x, low, high);
  const Value inside = with_gradient(x, {x, low, high}, [](const GradientRequest& request) {
    const Value at = request.inputs[0];
    return std::vector{where((at > request.inputs[1]) & (at < request.inputs[2]), request.gradient, 0)};
  });
  return clamp(inside, low, high);
}

Value build_celu(OpCall& call) {
  const Value is_positive = call[0] > 0;
  const double alpha = call.number("alpha");
  return where(is_positive, call[0], alpha * expm1(where(is_positive, 0, call[0]) / alpha));
}

Value gated(OpCall& call, Value gate) {
  require_shape(call[1], "b", gate.shape());
  return gate * call[1];
}

Value swish(OpCall& call) { return call[0] * sigmoid(call.number("alpha") * call[0]); }

// Integers are shrunk as floats, and truncated.
Value build_shrink(OpCall& call) {
  const Value x = is_float(call[0].dtype()) ? call[0] : convert(call[0], DType::F32);
  const double bias = call.number("bias");
  const double limit = call.number("lambd");
  const bool stays_whole = !is_float(call[0].dtype()) && std::trunc(bias) == bias;
  const Value from = stays_whole ? call[0] : x;
  return convert(where(x < -limit, from + bias, where(x > limit, from - bias, 0)), compute_type(call[0].dtype()));
}

Results build_dropout(OpCall& call) {
  if (integer_setting(call, "training_mode") != 0 && real_settings(call, "ratio") != std::vector{0.0}) {
    fail("training_mode with a ratio above 0 is not supported{}",
         hint(": the native 'dropout' follows {}", Option::Training));
  }
  return {call[0], all_true(call.graph(), call[0].shape())};
}

// The file's dropout passes x on. The native one does too, until the graph is trained.
void translate_dropout(Translation& t) {
  const bool is_settled = t.node.args.size() == 1;
  if (t.integer("training_mode") != 0 && is_settled && t.number("ratio") != 0) t.refuse("training_mode of Dropout");
  if (!is_settled || !t.node.results.empty()) return;
  t.drop("training_mode");
  t.rename("ratio", "p");
  t.become_target();
}

void translate_leaky_relu(Translation& t) {
  if (!t.has("alpha") && t.input(0).dtype == DType::F64) t.set("alpha", double{0.01F});
  t.rename("alpha", "slope");
  t.become_target();
}

}  // namespace

std::vector<Operator> activation_rows() {
  return {
      row("Relu").imports_as("relu").infers(same_shape),
      row("Sigmoid").imports_as("sigmoid").infers(same_shape),
      row("Gelu").imports_as("gelu").infers(same_shape),
      row("Elu").imports_as("elu"),
      row("Softplus").imports_as("softplus"),
      row("LeakyRelu").imports_as("leaky_relu", translate_leaky_relu),
      row("Celu", "x", {{"alpha", Number, "1"}}, Float, build_celu),
      row("Selu", "x", {{"alpha", Number, "1.6732631921768188"}, {"gamma", Number, "1.0507010221481323"}}, Float,
          [](OpCall& call) { return call.number("gamma") * elu(call[0], call.number("alpha")); }),
      row("HardSigmoid", "x", {{"alpha", Number, "0.2"}, {"beta", Number, "0.5"}}, Float,
          [](OpCall& call) { return hard_sigmoid(call[0], call.number("alpha"), call.number("beta")); }),
      row("HardSwish", "x", {}, Float, [](OpCall& call) { return call[0] * hard_sigmoid(call[0], 1.0 / 6, 0.5); }),
      row("Mish", "x", {}, Float, [](OpCall& call) { return call[0] * tanh(softplus(call[0])); }),
      row("Swish", "x", {{"alpha", Number, "1"}}, Float, swish),
      row("SwiGLU", "a, b", {{"alpha", Number, "1"}}, Float, [](OpCall& call) { return gated(call, swish(call)); }),
      row("GeGLU", "a, b", {one_of("approximate", R"("none")", {"none", "tanh"})}, Float,
          [](OpCall& call) { return gated(call, gelu(call[0], call.choice("approximate") == "tanh")); }),
      row("Softsign", "x", {}, Float, [](OpCall& call) { return softsign(call[0]); }),
      row("ThresholdedRelu", "x", {{"alpha", Number, "1"}}, Float,
          [](OpCall& call) { return thresholded_relu(call[0], call.number("alpha")); }),
      row("Shrink", "x", {{"bias", Number, "0"}, {"lambd", Number, "0.5"}}, Same, build_shrink),
      row("PRelu", "x, slope", {}, Same,
          [](OpCall& call) { return where(call[0] > 0, call[0], call[0] * broadcast(call[1], call[0].shape())); })
          .since(7),
      row("Clip", "x, min?, max?", {{"min", Number}, {"max", Number}}, Same, build_clip).constants_from(1),
      row("Dropout", "x, ratio?:other, training_mode?:other",
          {{"ratio", Number, "0.5"}, {"training_mode", Integer, "0"}}, Float, build_dropout)
          .since(7)
          .imports_as("dropout", translate_dropout)
          .ignores({"seed"})
          .constants_from(1)
          .infers(same_shape),
  };
}

}  // namespace gradc::onnx
