// Softmax and the norms. Each is a few reductions over the same axes, which fusion makes one row kernel.
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"

namespace gradc {
namespace {

using enum AttributeType;
using Gradients = std::vector<Value>;

struct Statistics {
  Value centre;  // Empty when the norm does not centre.
  Value inverse_deviation;

  Value applied_to(Value x) const { return (centre ? x - centre : x) * inverse_deviation; }
};

// The variance is taken of the centred values, so that it does not cancel when the mean is large.
Statistics statistics_of(Value x, const Axes& axes, double eps, bool centred) {
  const Value centre = centred ? mean(x, axes) : Value();
  return {centre, rsqrt(mean(square(centred ? x - centre : x), axes) + eps)};
}

// (dz - mean(dz) - y * mean(dz * y)) / sigma. Written in the centred x and not in y, so that no sum waits for sigma.
Value normalise_back(Value dz, Value x, const Axes& axes, const Statistics& statistics) {
  const Value centred = statistics.centre ? x - statistics.centre : x;
  const Value inverse = statistics.inverse_deviation;
  const Value trend = centred * (mean(dz * centred, axes) * inverse * inverse);
  return (dz - (statistics.centre ? trend + mean(dz, axes) : trend)) * inverse;
}

Axes last_axis(Value x) {
  require_rank(x, "x", 1);
  return {x.rank() - 1};
}

Value build_norm(OpCall& call, bool centred) {
  const Value y = normalise(call[0], last_axis(call[0]), call.number("eps"), centred);
  if (call[1]) require_shape(call[1], "w", {y.dim(-1)});
  if (call[2]) require_shape(call[2], "b", {y.dim(-1)});
  const Value scaled = call[1] ? y * call[1] : y;
  return call[2] ? scaled + call[2] : scaled;
}

Value build_norm_back(OpCall& call) {
  const Value x = call[1];
  require_shape(call[0], "dz", x.shape());
  return normalise_back(call[0], x, last_axis(x), statistics_of(x, last_axis(x), call.number("eps"), true));
}

Op softmax_op(std::string name, Value (*function)(Value, size_t), std::string_view summary) {
  return {std::move(name), "x", {{"axis", Integer, "-1"}}, Typing::Float, summary, [function](OpCall& call) {
            const Value x = call[0].rank() == 0 ? reshape(call[0], {1}) : call[0];
            return reshape(function(x, call.axis(x)), call[0].shape());
          }};
}

}  // namespace

Value as_softmax_of(Value x, size_t axis, Value weights) {
  return with_gradient(weights, {x}, [axis](const GradientRequest& request) -> Gradients {
    return {request.output * (request.gradient - sum(request.gradient * request.output, {axis}))};
  });
}

Value softmax(Value x, size_t axis) {
  const Value weights = exp(x - reduce(Function::Max, x, {axis}));
  return as_softmax_of(x, axis, weights * (1 / sum(weights, {axis})));
}

Value log_softmax(Value x, size_t axis) {
  const Value shifted = x - reduce(Function::Max, x, {axis});
  // The peak's own 1 is kept out of the sum, where it would absorb the terms that a confident row's result is made of.
  const Value is_peak = equal(shifted, 0);
  const Value other_peaks = sum(convert(is_peak, shifted.dtype()), {axis}) - 1;
  const Value y = shifted - log1p(sum(where(is_peak, 0, exp(shifted)), {axis}) + other_peaks);
  return with_gradient(y, {x}, [axis](const GradientRequest& request) -> Gradients {
    return {request.gradient - exp(request.output) * sum(request.gradient, {axis})};
  });
}

Value normalise(Value x, const Axes& axes, double eps, bool centred) {
  const Statistics statistics = statistics_of(x, axes, eps, centred);
  std::vector<Value> saved = {x, statistics.inverse_deviation};
  if (centred) saved.push_back(statistics.centre);
  return with_gradient(statistics.applied_to(x), saved, [axes, centred](const GradientRequest& request) -> Gradients {
    const std::vector<Value>& inputs = request.inputs;
    return {normalise_back(request.gradient, inputs[0], axes, {centred ? inputs[2] : Value(), inputs[1]})};
  });
}

std::vector<Op> normalise_ops() {
  const std::vector<Attribute> eps = {{"eps", Number, "1e-5"}};
  return {
      softmax_op("softmax", softmax, "exp(x) / sum(exp(x)) along an axis."),
      softmax_op("log_softmax", log_softmax, "x - logsumexp(x) along an axis."),
      {"layer_norm", "x, w?, b?", eps, Typing::Float, "(x - mean) / sqrt(var + eps) * w + b, over the last axis.",
       [](OpCall& call) { return build_norm(call, true); }},
      {"rms_norm", "x, w?", eps, Typing::Float, "x / sqrt(mean(x^2) + eps) * w, over the last axis.",
       [](OpCall& call) { return build_norm(call, false); }},
      {"norm_back", "dz, x", eps, Typing::Float, "The gradient of layer_norm(x), given dz for its result.",
       build_norm_back},
  };
}

}  // namespace gradc
