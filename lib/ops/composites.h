// The composites that other ops are built from. Results are in the compute type unless they only move data.
// Weights are laid out as in PyTorch. A bias, or a norm's `w` or `b`, may be empty.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include <string>
#include "graph/value.h"
#include "graph/views.h"
#include "ops/attention.h"
#include "ops/shapes.h"

namespace gradc {

Value with_slope(Value y, Value x, Value (*slope)(Value));  // y, an elementwise function of x with this derivative.
Value relu(Value x);
Value silu(Value x);
Value softplus(Value x);
Value gelu(Value x, bool tanh_form);
Value leaky_relu(Value x, double slope);
Value elu(Value x, double alpha);
Value clamp(Value x, Value low, Value high);  // Either bound may be empty.
Value to_bool(Value x);
Value floored_remainder(Value a, Value b);  // With the sign of b. For integers, x % 0 is 0.
Value tan(Value x);
Value atan2(Value y, Value x);
Value lgamma(Value x);

// These keep the reduced axes, with size 1.
Value logsumexp(Value x, const Axes& axes);
Value variance(Value x, const Axes& axes, double correction);
// The first row-major position within `axes` at which `x` is `extreme` (or NaN), as i32 where that is enough.
Value position_of(Value x, Value extreme, const Axes& axes);
// The row-major position within `axes`, shaped to broadcast against `x`.
Value flat_positions(Value x, const Axes& axes);

Value cumprod(Value x, size_t axis);

Value reshape_inferring(Value x, Shape shape);  // One size may be -1.
// Python's x[start:stop:step] along an axis.
Value python_slice(Value x, size_t axis, std::optional<int64_t> start, std::optional<int64_t> stop, int64_t step);
// The first `count` parts of an axis, whose `sizes` make it up.
std::vector<Value> split(Value x, size_t axis, const Shape& sizes, size_t count);
Shape even_parts(int64_t length, size_t count);  // The last may be shorter, or empty.
// Each element of an axis `count` times in a row.
Value repeat_each(Value x, size_t axis, int64_t count);

Value take(Value x, Value indices, size_t axis);
Value take_along(Value x, Value indices, size_t axis);
// The elements at these positions of an axis, which are in range.
Value pick(Value x, size_t axis, const std::vector<int64_t>& positions);
// The `count` largest or smallest along an axis in order, and their i64 positions. See prim::Top.
std::vector<Value> top_k(Value x, size_t axis, int64_t count, bool largest);

// `base`, with `updates` put at the in-range `index` along an axis. The last of several updates to one place wins.
// `index` may have size 1 on other axes.
Value overwrite(Value base, Value index, Value updates, size_t axis);
// As `overwrite`, or with the updates combined with the base by "add", "mul", "max", "min" or "mean".
Value scatter_onto(Value base, Value index, Value updates, size_t axis, std::string_view reduction);
// `x`, with `update` over it from `start` on. That has x's rank, and size 1 along the axis and wherever it is shared.
// An update that does not fit fails the call.
Value update_slice(Value x, Value update, Value start, size_t axis);

Value matmul(Value a, Value b);
Value linear(Value x, Value w, Value bias);
Value einsum(std::string equation, const std::vector<Value>& operands);

// Windows that slide along the last axes of a padded tensor. Each list has one entry for each of those axes.
struct Sliding {
  std::vector<Window> windows{};
  std::vector<Padding> pads{};

  // [..., lengths...] -> [..., positions..., sizes...]
  Value over(Value x, Scalar padding = {}) const { return unfold(pad(x, pads, padding), windows); }
};

struct Convolution : Sliding {  // The windows have the kernel's sizes.
  int64_t groups = 1;
};
// x[batch, channels, space...], w[filters, channels / groups, kernel...].
Value convolve(Value x, Value w, Value bias, const Convolution& how);
// The adjoint of `convolve` in x, which had `space`: y[batch, filters, positions...] -> [batch, channels, space...].
Value convolve_transposed(Value y, Value w, Value bias, const Convolution& how, const Shape& space);

Value max_pool(Value x, const Sliding& sliding);  // The gradient goes to the first of a tie.
Value sum_pool(Value x, const Sliding& sliding);

Value softmax(Value x, size_t axis);
Value log_softmax(Value x, size_t axis);
// `weights`, the softmax of `x` along an axis however it was computed, with that function's gradient.
Value as_softmax_of(Value x, size_t axis, Value weights);
// (x - mean) / sqrt(var + eps) over `axes`, or x / sqrt(mean(x^2) + eps) when not `centred`.
Value normalise(Value x, const Axes& axes, double eps, bool centred);

// `numbers`, one for each channel, shaped to broadcast against x[batch, channels, ...]. `role` is for an error.
Value along_channels(Value x, std::string_view role, Value numbers);

// One number for each channel.
struct ChannelStatistics {
  Value mean;
  Value variance;
};
// Of x[batch, channels, ...], with no gradient. The variance is the biased one.
ChannelStatistics channel_statistics(Value x);
// Without `fixed` it uses the batch's own statistics.
Value batch_norm(Value x, const ChannelStatistics* fixed, Value w, Value b, double eps);
Value group_norm(Value x, int64_t groups, Value w, Value b, double eps);

// Rotates pairs along the last axis, by angles whose cosines and sines broadcast against [..., depth / 2]. A pair is
// two neighbours when `interleaved`, and otherwise the same place in each half.
Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace gradc
