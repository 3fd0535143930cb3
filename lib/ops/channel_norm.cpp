// The norms of x[batch, channels, ...] that scale and shift each channel.
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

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
