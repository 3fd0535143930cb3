// The composites that other ops are built from. Results are in the compute type unless they only move data.
#pragma once

#include <optional>
#include <vector>

#include "graph/value.h"
#include "graph/views.h"
#include "ops/attention.h"

namespace gradc {

Value relu(Value x);
Value silu(Value x);
Value softplus(Value x);
Value gelu(Value x, bool tanh_form);
Value elu(Value x, double alpha);
Value clamp(Value x, Value low, Value high);  // Either bound may be empty.
Value to_bool(Value x);

// These keep the reduced axes, with size 1.
Value logsumexp(Value x, const Axes& axes);
Value variance(Value x, const Axes& axes, double correction);
// The first row-major position within `axes` at which `x` is `extreme` (or NaN), as i32 where that is enough.
Value position_of(Value x, Value extreme, const Axes& axes);
// The row-major position within `axes`, shaped to broadcast against `x`.
Value flat_positions(Value x, const Axes& axes);

Value reshape_inferring(Value x, Shape shape);  // One size may be -1.
// Python's x[start:stop:step] along an axis.
Value python_slice(Value x, size_t axis, std::optional<int64_t> start, std::optional<int64_t> stop, int64_t step);
Value take(Value x, Value indices, size_t axis);
Value take_along(Value x, Value indices, size_t axis);

Value matmul(Value a, Value b);
Value linear(Value x, Value w, Value bias);  // `bias` may be empty, here and below.

// Each list has one entry for each spatial axis.
struct Convolution {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<Padding> pads;
  int64_t groups = 1;
};
// x[batch, channels, space...], w[filters, channels / groups, kernel...].
Value convolve(Value x, Value w, Value bias, const Convolution& how);
// The adjoint of `convolve` in x, which had `space`: y[batch, filters, positions...] -> [batch, channels, space...].
Value convolve_transposed(Value y, Value w, Value bias, const Convolution& how, const Shape& space);

// Over the last axes. The largest element's gradient goes to the first of a tie.
Value max_pool(Value x, const std::vector<Window>& windows, const std::vector<Padding>& pads);
Value sum_pool(Value x, const std::vector<Window>& windows, const std::vector<Padding>& pads);

Value softmax(Value x, size_t axis);
Value log_softmax(Value x, size_t axis);
// `weights`, the softmax of `x` along an axis however it was computed, with that function's gradient.
Value as_softmax_of(Value x, size_t axis, Value weights);
// (x - mean) / sqrt(var + eps) over `axes`, or x / sqrt(mean(x^2) + eps) when not `centred`.
Value normalise(Value x, const Axes& axes, double eps, bool centred);

}  // namespace gradc
