// Functions that add data movement to a graph. Only concat, scatter and with_slice need a kernel.
#pragma once

#include <vector>

#include "graph/value.h"

namespace gradc {

Value reshape(Value x, Shape shape);
Value squeeze(Value x, const Axes& axes);  // Drops these axes, which have size 1.
Value unsqueeze(Value x, size_t axis);
Value around_axis(Value x, size_t axis);  // As [all before, the axis, all after].

// See prim::View.
Value view(Value x, Shape shape, std::vector<Affine> axes, Scalar fill = {});
std::vector<Affine> identity_axes(size_t rank);
// Whether a View node reads outside its argument anywhere.
bool view_pads(const Graph& graph, const Node& node);

Value permute(Value x, const Axes& order);
Value move_axis(Value x, size_t from, size_t to);
Value swap_last_axes(Value x);
Value broadcast(Value x, const Shape& shape);
// `count` elements of an axis from `start`, `step` apart. Those out of range are `fill`.
Value slice(Value x, size_t axis, int64_t start, int64_t count, int64_t step = 1, Scalar fill = {});
Value flip(Value x, size_t axis);

struct Padding {
  int64_t before = 0;  // A negative amount crops.
  int64_t after = 0;
};
// `pads` applies to the last axes.
Value pad(Value x, const std::vector<Padding>& pads, Scalar fill = {});
// Puts `step - 1` zeros after each element of an axis.
Value dilate(Value x, size_t axis, int64_t step);

struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;

  int64_t span() const { return (size - 1) * dilation + 1; }
};
// Slides windows along the last axes: [..., lengths...] -> [..., positions..., sizes...].
Value unfold(Value x, const std::vector<Window>& windows);

Value concat(const std::vector<Value>& parts, size_t axis);

// i32 or i64 positions in [0, limit). Negative ones count from the end, and any out of range fails the call.
Value checked_index(Value index, int64_t limit);
// x[..., index[...], ...], for an in-range `index` of x's shape except along `axis`.
Value gather(Value x, Value index, size_t axis);
// See prim::Scatter. The result has `length` along `axis`, and the compute type. Only Add has a gradient rule.
Value scatter(Function function, Value updates, Value index, size_t axis, int64_t length);
inline Value scatter_add(Value updates, Value index, size_t axis, int64_t length) {
  return scatter(Function::Add, updates, index, axis, length);
}
// See prim::UpdateSlice. `start` is an i64 scalar from which the update fits.
Value with_slice(Value base, Value update, Value start, size_t axis);
// See prim::Dequantise.
Value dequantise(Value bytes, BlockFormat format, DType dtype = DType::F32);
// The position along `axis`, shaped to broadcast against `x`.
Value positions_along(Value x, size_t axis);

}  // namespace gradc
