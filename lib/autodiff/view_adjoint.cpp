// The gradients of views, built from views and sums so that they fuse and need no scatter.
#include "autodiff/rules.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>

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

// The axis along which `term` is a zero-padded copy of its argument, if that is all that it is.
std::optional<size_t> padded_axis(Value term) {
  const auto* padding = term.node().as<prim::View>();
  if (padding == nullptr || padding->fill.real != 0 || padding->axes.size() != term.rank()) return std::nullopt;
  std::optional<size_t> found;
  for (size_t axis = 0; axis < term.rank(); ++axis) {
    const Affine& index = padding->axes[axis];
    const int64_t size = term.shape()[axis];
    const int64_t inner = term.arg(0).shape()[axis];
    if (index.strides != Affine::along(term.rank(), axis, size == 1 ? 0 : 1).strides) return std::nullopt;
    if (index.offset == 0 && inner == size) continue;
    if (found || index.offset > 0 || inner - index.offset > size) return std::nullopt;
    found = axis;
  }
  return found;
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

Value add_gradients(const std::vector<Value>& terms) {
  // Two padded terms fuse into one kernel as they are.
  constexpr size_t kFewestJoined = 3;
  struct Piece {
    int64_t start;
    Value term;
  };
  std::vector<Value> addends;
  std::vector<Piece> pieces;
  size_t axis = 0;
  for (const Value term : terms) {
    const std::optional<size_t> padded = terms.size() >= kFewestJoined ? padded_axis(term) : std::nullopt;
    if (padded && (pieces.empty() || *padded == axis)) {
      axis = *padded;
      pieces.push_back({-term.node().as<prim::View>()->axes[axis].offset, term});
    } else {
      addends.push_back(term);
    }
  }

  std::ranges::stable_sort(pieces, {}, &Piece::start);
  std::vector<Value> parts;
  int64_t end = 0;
  const auto pad_to = [&](int64_t next) {
    Shape gap = terms[0].shape();
    gap[axis] = next - end;
    if (next > end) parts.push_back(fill(terms[0].graph(), terms[0].dtype(), gap, {}));
  };
  for (const Piece& piece : pieces) {
    if (pieces.size() < kFewestJoined || piece.start < end) {
      addends.push_back(piece.term);
      continue;
    }
    pad_to(piece.start);
    parts.push_back(piece.term.arg(0));
    end = piece.start + parts.back().shape()[axis];
  }
  if (!parts.empty()) {
    pad_to(terms[0].shape()[axis]);
    addends.push_back(concat(parts, axis));
  }
  return std::accumulate(addends.begin() + 1, addends.end(), addends[0], [](Value a, Value b) { return a + b; });
}

}  // namespace gradc::autodiff
