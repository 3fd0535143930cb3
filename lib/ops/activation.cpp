// Activations. Each states its gradient, so that it stays finite where the function saturates.
#include <numbers>

#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"

namespace gradc {
namespace {

using Gradients = std::vector<Value>;

// Past this, softplus(x) is x, as in PyTorch.
constexpr double kSoftplusLinearFrom = 20;

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative x.
constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = kGeluLinear * 0.044715;

Value gelu_gate(Value x) { return sigmoid(x * (kGeluLinear + kGeluCubic * (x * x))); }
Value normal_cdf(Value x) { return 0.5 * (1 + erf(x * (std::numbers::sqrt2 / 2))); }

Value gelu_slope(Value x) {
  const Value density = exp(-0.5 * (x * x)) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return normal_cdf(x) + x * density;
}

Value tanh_gelu_slope(Value x) {
  const Value gate = gelu_gate(x);
  return gate + gate * (1 - gate) * x * (kGeluLinear + 3 * kGeluCubic * (x * x));
}

}  // namespace

Value with_slope(Value y, Value x, Value (*slope)(Value)) {
  return with_gradient(y, {x}, [slope](const GradientRequest& request) -> Gradients {
    return {request.gradient * slope(request.inputs[0])};
  });
}

Value relu(Value x) {
  // Narrowed here, so that the backward pass tests the value that the next layer stores, not a wider copy.
  return with_gradient(convert(maximum(x, 0), x.dtype()), {x}, [](const GradientRequest& request) -> Gradients {
    return {where(request.output <= 0, 0, request.gradient)};
  });
}

Value silu(Value x) {
  return with_slope(x * sigmoid(x), x, [](Value at) {
    const Value gate = sigmoid(at);
    return gate * (1 + at * (1 - gate));
  });
}

Value softplus(Value x) {
  const Value y = where(x > kSoftplusLinearFrom, x, log1p(exp(x)));
  return with_gradient(y, {x}, [](const GradientRequest& request) -> Gradients {
    const Value at = request.inputs[0];
    return {where(at > kSoftplusLinearFrom, request.gradient, request.gradient * sigmoid(at))};
  });
}

Value gelu(Value x, bool tanh_form) {
  return tanh_form ? with_slope(x * gelu_gate(x), x, tanh_gelu_slope) : with_slope(x * normal_cdf(x), x, gelu_slope);
}

Value leaky_relu(Value x, double slope) { return where(x > 0, x, x * slope); }

Value elu(Value x, double alpha) {
  const Value is_bent = x <= 0;
  return where(is_bent, alpha * expm1(where(is_bent, x, 0)), x);
}

std::vector<Op> activation_ops() {
  using enum AttributeType;
  using enum Typing;
  return {
      {"relu", "x", {}, Same, "max(x, 0)", [](OpCall& call) { return relu(call[0]); }},
      {"sigmoid", "x", {}, Promote, "1 / (1 + exp(-x))", [](OpCall& call) { return sigmoid(call[0]); }},
      {"silu", "x", {}, Float, "x * sigmoid(x)", [](OpCall& call) { return silu(call[0]); }},
      {"softplus", "x", {}, Float, "log(1 + exp(x))", [](OpCall& call) { return softplus(call[0]); }},
      {"gelu",
       "x",
       {one_of("approximate", R"("none")", {"none", "tanh"})},
       Float,
       R"(x times the normal CDF, exactly or by "tanh".)",
       [](OpCall& call) { return gelu(call[0], call.choice("approximate") == "tanh"); }},
      {"leaky_relu",
       "x",
       {{"slope", Number, "0.01"}},
       Float,
       "x above 0, and slope * x elsewhere.",
       [](OpCall& call) { return leaky_relu(call[0], call.number("slope")); }},
      {"elu",
       "x",
       {{"alpha", Number, "1"}},
       Float,
       "x above 0, and alpha * expm1(x) elsewhere.",
       [](OpCall& call) { return elu(call[0], call.number("alpha")); }},
  };
}

}  // namespace gradc
