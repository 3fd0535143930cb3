#include "ops/shapes.h"

#include <algorithm>

#include "graph/views.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {

Shape part_of(const Shape& shape, size_t first, size_t end) {
  end = std::min(end, shape.size());
  return {shape.begin() + static_cast<ptrdiff_t>(std::min(first, end)), shape.begin() + static_cast<ptrdiff_t>(end)};
}

Shape with_size(Shape shape, size_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

Shape space_of(Value x) {
  require_rank(x, "x", 3);
  return part_of(x.shape(), 2);
}

Axes axes_from(Value x, size_t first) {
  Axes axes;
  for (size_t axis = first; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

Axes resolve_axes(const std::vector<int64_t>& given, size_t rank) {
  Axes axes;
  for (const int64_t written : given) {
    const size_t axis = resolve_axis(written, rank);
    if (std::ranges::count(axes, axis) > 0) fail("axis {} is given twice", axis);
    axes.push_back(axis);
  }
  while (given.empty() && axes.size() < rank) axes.push_back(axes.size());
  return axes;
}

Value along(Value x, size_t axis, Value numbers) {
  return reshape(numbers, with_size(Shape(x.rank(), 1), axis, numbers.size()));
}

Value at_least_vector(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

Value all_true(Graph& graph, Shape shape) { return fill(graph, DType::Bool, std::move(shape), Scalar::of_integer(1)); }

}  // namespace gradc
