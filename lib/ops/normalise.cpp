// Softmax and the norms. Each is a few reductions over the same axes, which fusion makes one row kernel.
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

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

// Of x[batch, channels, ...].
Axes all_but_channels(Value x) {
  require_rank(x, "x", 2);
  return joined({{0}, axes_from(x, 2)});
}

Value scale_and_shift(Value y, Value w, Value b) {
  if (w) y = y * along_channels(y, "w", widen(w));
  return b ? y + along_channels(y, "b", widen(b)) : y;
}

Results build_batch_norm(OpCall& call) {
  const Value x = call[0];
  const ChannelStatistics running{call[1], call[2]};
  const double eps = call.number("eps");
  if (!running.mean != !running.variance) fail("give both 'running_mean' and 'running_var', or neither");
  if (running.mean && !call.environment().training()) {
    return {batch_norm(x, &running, call[3], call[4], eps), running.mean, running.variance};
  }
  const auto count = static_cast<double>(count_along(x, all_but_channels(x)));
  if (count == 1) fail("batch statistics need more than one value in each channel, but x is {}", x.type());
  const Value y = batch_norm(x, nullptr, call[3], call[4], eps);
  if (!running.mean) return y;

  require_shape(running.mean, "running_mean", {x.dim(1)});
  require_shape(running.variance, "running_var", {x.dim(1)});
  if (count == 0) return {y, running.mean, running.variance};
  const ChannelStatistics batch = channel_statistics(x);
  const double momentum = call.number("momentum");
  return {y, (1 - momentum) * running.mean + momentum * batch.mean,
          (1 - momentum) * running.variance + momentum * count / (count - 1) * batch.variance};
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

Value along_channels(Value x, std::string_view role, Value numbers) {
  require_shape(numbers, role, {x.dim(1)});
  return reshape(numbers, with_size(Shape(x.rank() - 1, 1), 0, x.dim(1)));
}

ChannelStatistics channel_statistics(Value x) {
  // Written as `normalise` writes them, so that they are computed once.
  const Axes axes = all_but_channels(x);
  const Value centre = mean(x, axes);
  return {stop_gradient(squeeze(centre, axes)), stop_gradient(squeeze(mean(square(x - centre), axes), axes))};
}

Value batch_norm(Value x, const ChannelStatistics* fixed, Value w, Value b, double eps) {
  const Axes axes = all_but_channels(x);
  if (fixed == nullptr) return scale_and_shift(normalise(x, axes, eps, true), w, b);
  const Value centred = x - along_channels(x, "running_mean", widen(fixed->mean));
  return scale_and_shift(centred * rsqrt(along_channels(x, "running_var", widen(fixed->variance)) + eps), w, b);
}

Value group_norm(Value x, int64_t groups, Value w, Value b, double eps) {
  require_rank(x, "x", 2);
  if (groups < 1 || x.dim(1) % groups != 0) fail("{} channels do not divide into {} groups", x.dim(1), groups);
  const Shape grouped = {x.dim(0), groups, x.dim(1) / groups, element_count(part_of(x.shape(), 2))};
  return scale_and_shift(reshape(normalise(reshape(x, grouped), {2, 3}, eps, true), x.shape()), w, b);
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

std::vector<Op> channel_norm_ops() {
  return {
      {"batch_norm",
       "x, running_mean?, running_var?, w?, b?",
       {{"momentum", Number, "0.1"}, {"eps", Number, "1e-5"}},
       Typing::Float,
       "Normalises each channel of x[batch, channels, ...]: by the batch's statistics in training, and otherwise by "
       "the running ones. Further results: the next running mean and variance.",
       build_batch_norm},
      {"group_norm",
       "x, w?, b?",
       {{"groups", Integer, "", true}, {"eps", Number, "1e-5"}},
       Typing::Float,
       "Normalises each group of channels in each row of x[batch, channels, ...].",
       [](OpCall& call) { return group_norm(call[0], call.integer("groups"), call[1], call[2], call.number("eps")); }},
  };
}

}  // namespace gradc
