// Small helpers over shapes and axes, which the families of ops share.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "graph/value.h"

namespace gradc {

// Shapes, or lists of axes, end to end.
template <class List>
List joined(std::initializer_list<List> parts) {
  List all;
  for (const List& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Shape part_of(const Shape& shape, size_t first, size_t end = SIZE_MAX);
Shape with_size(Shape shape, size_t axis, int64_t size);
Shape space_of(Value x);  // Of x[batch, channels, space...].

Axes axes_from(Value x, size_t first);
// Distinct axes of a tensor of `rank`, in the order given, or all of them when none is given.
Axes resolve_axes(const std::vector<int64_t>& given, size_t rank);

// One number for each position along an axis of `x`, shaped to broadcast against it.
Value along(Value x, size_t axis, Value numbers);
// As in PyTorch, a scalar has an axis 0 to work along.
Value at_least_vector(Value x);
Value all_true(Graph& graph, Shape shape);

}  // namespace gradc
