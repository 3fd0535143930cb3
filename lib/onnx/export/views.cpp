// A view is slices, padding and a transpose where it can be, and otherwise a gather.
#include <algorithm>
#include <numeric>

#include "onnx/export/primitives.h"

namespace gradc::onnx::exporting {
namespace {

constexpr int64_t kUnmoved = -1;

// For each axis of the argument, the one axis of the view that moves along it. Nothing for a window or a diagonal.
std::optional<std::vector<int64_t>> sole_movers(const prim::View& how) {
  std::vector<int64_t> movers;
  for (const Affine& index : how.axes) {
    int64_t mover = kUnmoved;
    for (int64_t axis = 0; axis < std::ssize(index.strides); ++axis) {
      if (index.strides[axis] == 0) continue;
      if (mover != kUnmoved || std::ranges::count(movers, axis) > 0) return std::nullopt;
      mover = axis;
    }
    movers.push_back(mover);
  }
  return movers;
}

Wire padded_and_sliced(const Node& node, Wire x, const Shape& from, const std::vector<int64_t>& movers) {
  const prim::View& how = *node.as<prim::View>();
  Writer& writer = *x.writer;
  std::vector<int64_t> pads(2 * from.size());
  std::vector<int64_t> starts, ends, axes, steps;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Affine& index = how.axes[axis];
    const int64_t before = pads[axis] = std::max<int64_t>(-index.lowest(node.shape), 0);
    const int64_t after = pads[from.size() + axis] = std::max<int64_t>(index.highest(node.shape) + 1 - from[axis], 0);
    const int64_t count = movers[axis] == kUnmoved ? 1 : node.shape[movers[axis]];
    const int64_t step = movers[axis] == kUnmoved ? 1 : index.strides[movers[axis]];
    if (step == 1 && count == before + from[axis] + after) continue;
    const int64_t end = before + index.offset + count * step;
    starts.push_back(before + index.offset);
    ends.push_back(end < 0 ? INT64_MIN : end);
    axes.push_back(static_cast<int64_t>(axis));
    steps.push_back(step);
  }
  if (std::ranges::count(pads, 0) < std::ssize(pads))
    x = op("Pad", {x, writer.integers(pads), writer.scalar(x.dtype, how.fill)});
  if (axes.empty()) return x;
  return op("Slice",
            {x, writer.integers(starts), writer.integers(ends), writer.integers(axes), writer.integers(steps)});
}

Compact rearranged(Wire x, std::vector<int64_t> movers, const Shape& shape) {
  std::vector<int64_t> dropped;
  for (int64_t axis = 0; axis < std::ssize(movers); ++axis) {
    if (movers[axis] == kUnmoved) dropped.push_back(axis);
  }
  std::erase(movers, kUnmoved);
  std::vector<int64_t> order(movers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t axis) { return movers[axis]; });
  Shape compact;
  std::vector<int64_t> added;
  for (int64_t axis = movers.empty() ? std::ssize(shape) : movers[order[0]]; axis < std::ssize(shape); ++axis) {
    const bool moves = std::ranges::count(movers, axis) > 0;
    if (!moves) added.push_back(std::ssize(compact));
    compact.push_back(moves ? shape[axis] : 1);
  }
  return {unsqueeze(transpose(squeeze(x, dropped), order), added), compact};
}

Compact gathered(const Node& node, Wire x, const Shape& from) {
  const prim::View& how = *node.as<prim::View>();
  Writer& writer = *x.writer;
  Shape compact;
  Wire flat = writer.integer(0);
  Wire is_inside;
  for (size_t source = 0; source < from.size(); ++source) {
    const Affine& affine = how.axes[source];
    Wire index = writer.integer(affine.offset);
    for (size_t axis = 0; axis < node.shape.size(); ++axis) {
      if (affine.strides[axis] == 0) continue;
      Shape along(node.shape.size() - axis, 1);
      along[0] = node.shape[axis];
      compact = broadcast_shapes(compact, along);
      index = index + reshape(positions(writer.integer(along[0])) * writer.integer(affine.strides[axis]), along);
    }
    const Wire size = writer.integer(from[source]);
    flat = flat * size + index;
    if (affine.stays_below(from[source], node.shape)) continue;
    const Wire fits = (index >= 0) & (index < size);
    is_inside = is_inside ? is_inside & fits : fits;
  }
  const Wire picked = take(reshape(x, {-1}), is_inside ? where(is_inside, flat, 0) : flat, 0);
  return {is_inside ? where(is_inside, picked, writer.scalar(x.dtype, how.fill)) : picked, compact};
}

}  // namespace

Compact write_view(const Node& node, Wire x, const Shape& from) {
  const std::optional<std::vector<int64_t>> movers = sole_movers(*node.as<prim::View>());
  if (!movers) return gathered(node, x, from);
  return rearranged(padded_and_sliced(node, x, from, *movers), *movers, node.shape);
}

}  // namespace gradc::onnx::exporting
