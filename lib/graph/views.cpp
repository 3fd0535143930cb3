#include "graph/views.h"

#include <algorithm>

#include "support/error.h"

namespace gradc {

Value reshape(Value x, Shape shape) {
  if (shape == x.shape()) return x;
  if (element_count(shape) != x.size()) {
    fail("cannot reshape {} ({} elements) to {} ({} elements)", format_shape(x.shape()), x.size(), format_shape(shape),
         element_count(shape));
  }
  return make_node(prim::Reshape{}, {x}, x.dtype(), std::move(shape));
}

Value squeeze(Value x, const Axes& axes) {
  Shape shape;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) shape.push_back(x.shape()[axis]);
  }
  return reshape(x, shape);
}

Value unsqueeze(Value x, size_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 1);
  return reshape(x, shape);
}

Value around_axis(Value x, size_t axis) {
  const std::span<const int64_t> shape = x.shape();
  return reshape(x, {element_count(shape.first(axis)), shape[axis], element_count(shape.subspan(axis + 1))});
}

Value view(Value x, Shape shape, std::vector<Affine> axes, Scalar fill) {
  if (shape == x.shape() && axes == identity_axes(shape.size())) return x;
  // An axis of size 1 never moves. Dropping its strides makes equal views look equal.
  for (Affine& index : axes) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) index.strides[axis] = 0;
    }
  }
  return make_node(prim::View{std::move(axes), fill.cast_to(x.dtype())}, {x}, x.dtype(), std::move(shape));
}

std::vector<Affine> identity_axes(size_t rank) {
  std::vector<Affine> axes(rank);
  for (size_t axis = 0; axis < rank; ++axis) axes[axis] = Affine::along(rank, axis);
  return axes;
}

bool view_pads(const Graph& graph, const Node& node) {
  const std::vector<Affine>& axes = node.as<prim::View>()->axes;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (!axes[axis].stays_below(graph[node.args[0]].shape[axis], node.shape)) return true;
  }
  return false;
}

Value permute(Value x, const Axes& order) {
  Shape shape(order.size());
  std::vector<Affine> axes(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) {
    shape[axis] = x.shape()[order[axis]];
    axes[order[axis]] = Affine::along(order.size(), axis);
  }
  return view(x, shape, axes);
}

Value move_axis(Value x, size_t from, size_t to) {
  Axes order = all_axes(x);
  order.erase(order.begin() + static_cast<ptrdiff_t>(from));
  order.insert(order.begin() + static_cast<ptrdiff_t>(to), from);
  return permute(x, order);
}

Value swap_last_axes(Value x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

Value broadcast(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  std::vector<Affine> axes;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const size_t target = shape.size() - x.rank() + axis;
    const int64_t size = x.shape()[axis];
    if (x.rank() > shape.size() || (size != 1 && size != shape[target])) {
      fail("cannot broadcast {} to {}", format_shape(x.shape()), format_shape(shape));
    }
    axes.push_back(Affine::along(shape.size(), target, size == 1 ? 0 : 1));
  }
  return view(x, shape, axes);
}

Value slice(Value x, size_t axis, int64_t start, int64_t count, int64_t step, Scalar fill) {
  Shape shape = x.shape();
  std::vector<Affine> axes = identity_axes(x.rank());
  shape[axis] = count;
  axes[axis] = Affine::along(x.rank(), axis, step, start);
  return view(x, shape, axes, fill);
}

Value flip(Value x, size_t axis) { return slice(x, axis, x.shape()[axis] - 1, x.shape()[axis], -1); }

Value pad(Value x, const std::vector<Padding>& pads, Scalar fill) {
  Shape shape = x.shape();
  std::vector<Affine> axes = identity_axes(x.rank());
  for (size_t i = 0; i < pads.size(); ++i) {
    const size_t axis = x.rank() - pads.size() + i;
    shape[axis] += pads[i].before + pads[i].after;
    axes[axis].offset = -pads[i].before;
    if (shape[axis] < 0) fail("the padding of axis {} crops more than its size, {}", axis, x.shape()[axis]);
  }
  return view(x, shape, axes, fill);
}

Value dilate(Value x, size_t axis, int64_t step) {
  if (step == 1) return x;
  Shape shape = x.shape();
  shape[axis] *= step;
  return reshape(slice(unsqueeze(x, axis + 1), axis + 1, 0, step), shape);
}

Value unfold(Value x, const std::vector<Window>& windows) {
  const size_t rank = x.rank() + windows.size();
  Shape shape = x.shape();
  std::vector<Affine> axes = identity_axes(rank);
  axes.resize(x.rank());
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    const size_t axis = x.rank() - windows.size() + i;
    if (window.span() > shape[axis]) {
      fail("a window that spans {} does not fit an axis of {}, padding included", window.span(), shape[axis]);
    }
    shape[axis] = (shape[axis] - window.span()) / window.stride + 1;
    shape.push_back(window.size);
    axes[axis].strides[axis] = window.stride;
    axes[axis].strides[x.rank() + i] = window.dilation;
  }
  return view(x, shape, axes);
}

Value concat(const std::vector<Value>& parts, size_t axis) {
  if (parts.size() == 1) return parts[0];
  Shape shape = parts[0].shape();
  shape[axis] = 0;
  for (const Value part : parts) {
    Shape others = part.shape();
    if (others.size() == shape.size()) shape[axis] += others[axis], others[axis] = shape[axis];
    if (others != shape) {
      fail("cannot join {} and {} along axis {}", format_shape(parts[0].shape()), format_shape(part.shape()), axis);
    }
  }
  return make_node(prim::Concat{axis}, parts, parts[0].dtype(), shape);
}

Value checked_index(Value index, int64_t limit) {
  if (!is_integer(index.dtype())) fail("indices must be integers, not {}: cast them", name_of(index.dtype()));
  index = limit > INT32_MAX ? convert(index, DType::I64) : widen(index);
  const Value wrapped = where(index < 0, index + static_cast<double>(limit), index);
  return make_node(prim::CheckIndex{limit}, {wrapped}, index.dtype(), index.shape());
}

Value gather(Value x, Value index, size_t axis) {
  if (x.shape()[axis] == 0 && index.size() > 0) fail("an index into an empty axis is out of range");
  const Value positions = around_axis(index, axis);
  return reshape(make_node(prim::Gather{}, {around_axis(x, axis), positions}, x.dtype(), positions.shape()),
                 index.shape());
}

Value with_slice(Value base, Value update, Value start, size_t axis) {
  return make_node(prim::UpdateSlice{axis}, {convert(update, base.dtype()), base, start}, base.dtype(), base.shape());
}

Value dequantise(Value bytes, BlockFormat format, DType dtype) {
  return make_node(prim::Dequantise{format}, {bytes}, dtype, shape_of_elements(format, bytes.shape()));
}

Value scatter(Function function, Value updates, Value index, size_t axis, int64_t length) {
  const Value rows = around_axis(widen(updates), axis);
  Shape shape = updates.shape();
  shape[axis] = length;
  return reshape(make_node(prim::Scatter{function}, {rows, around_axis(index, axis)}, rows.dtype(),
                           {rows.dim(0), length, rows.dim(2)}),
                 shape);
}

Value positions_along(Value x, size_t axis) {
  Shape shape(x.rank(), 1);
  shape[axis] = x.shape()[axis];
  return reshape(iota(x.graph(), shape[axis] > INT32_MAX ? DType::I64 : DType::I32, shape[axis]), shape);
}

}  // namespace gradc
