// The gradients of views, built from views and sums so that they fuse and need no scatter.
#include "autodiff/rules.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "graph/views.h"
#include "support/error.h"

namespace gradc::autodiff {
namespace {

Axes moving_axes(const Affine& index) {
  Axes axes;
  for (size_t axis = 0; axis < index.strides.size(); ++axis) {
    if (index.strides[axis] != 0) axes.push_back(axis);
  }
  return axes;
}

// Sums windows that start `stride` apart into axis `position`, and leaves the later axis `offset` with size 1. Element
// stride * q + r is the sum over j of window q - j at offset stride * j + r.
Value fold(Value g, size_t position, size_t offset, int64_t stride) {
  const size_t rank = g.rank();
  const int64_t overlap = ceil_div(g.shape()[offset], stride);
  Shape shape = g.shape();
  shape[position] += overlap - 1;
  shape[offset] = stride;
  shape.push_back(overlap);
  std::vector<Affine> axes = identity_axes(rank + 1);
  axes.pop_back();
  axes[position].strides[rank] = -1;
  axes[offset].strides[rank] = stride;
  const Value summed = squeeze(sum(view(g, shape, axes), {rank}), {rank});

  shape.pop_back();
  shape[position] *= std::exchange(shape[offset], 1);
  return reshape(move_axis(summed, offset, position + 1), shape);
}

}  // namespace

Value view_adjoint(Value gradient, const std::vector<Affine>& axes, const Shape& shape) {
  if (gradient.size() == 0 || element_count(shape) == 0) return fill(gradient.graph(), gradient.dtype(), shape, {});

  Axes repeated;
  for (size_t axis = 0; axis < gradient.rank(); ++axis) {
    const auto moved = std::ranges::count_if(axes, [&](const Affine& index) { return index.strides[axis] != 0; });
    ensure(moved <= 1, "each axis of a differentiated view moves one index");
    if (moved == 0 && gradient.shape()[axis] > 1) repeated.push_back(axis);
  }
  Value g = sum(gradient, repeated);

  // Bring each index to the form offset + axis or offset - axis, which inverts directly.
  bool folded = false;
  std::vector<Affine> inverse(g.rank(), Affine::constant(shape.size(), 0));
  Axes unmoved;
  for (size_t target = 0; target < axes.size(); ++target) {
    const Affine& index = axes[target];
    const Axes moving = moving_axes(index);
    ensure(moving.size() <= 2, "at most two axes of a differentiated view move one index");
    if (moving.empty()) {
      if (shape[target] != 1 || index.offset != 0) unmoved.push_back(target);
      continue;
    }
    const int64_t stride = index.strides[moving[0]];
    if (moving.size() == 2) {
      ensure(stride > 0 && index.strides[moving[1]] > 0, "windows run forwards");
      g = fold(dilate(g, moving[1], index.strides[moving[1]]), moving[0], moving[1], stride);
      folded = true;
    } else {
      g = dilate(g, moving[0], std::abs(stride));
    }
    const int64_t direction = stride > 0 ? 1 : -1;
    inverse[moving[0]] = Affine::along(shape.size(), target, direction, -direction * index.offset);
  }
  // An index that does not move picked one element of its axis. Pad that back through an axis of size 1.
  for (const size_t target : unmoved) {
    const Affine placed = Affine::along(shape.size(), target, 1, -axes[target].offset);
    if (target < g.rank() && g.shape()[target] == 1 && inverse[target] == Affine::constant(shape.size(), 0)) {
      inverse[target] = placed;
    } else {
      g = unsqueeze(g, g.rank());
      inverse.push_back(placed);
    }
  }
  const Value result = view(g, shape, inverse);
  if (!folded) return result;
  // A fold's own view moves two indices with one axis, so its gradient is stated: the view that it undoes.
  return with_gradient(result, {gradient}, [axes](const GradientRequest& request) -> std::vector<Value> {
    return {view(request.gradient, request.inputs[0].shape(), axes)};
  });
}

}  // namespace gradc::autodiff
