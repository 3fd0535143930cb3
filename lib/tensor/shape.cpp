#include "tensor/shape.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/error.h"
#include "support/text.h"
#include "tensor/formula.h"

namespace gradc {

int64_t element_count(std::span<const int64_t> shape) {
  int64_t nonzero = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("shape {} has a negative size", format_shape(shape));
    empty |= size == 0;
    // An empty shape is limited too, because its strides must not overflow.
    if (__builtin_mul_overflow(nonzero, std::max<int64_t>(size, 1), &nonzero) || nonzero > kMaxElements) {
      fail("shape {} is past the limit of 2^40 elements", format_shape(shape));
    }
  }
  return empty ? 0 : nonzero;
}

std::vector<int64_t> contiguous_strides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = result[result.size() - shorter.size() + axis];
    if (size == 1) size = shorter[axis];
    if (shorter[axis] != size && shorter[axis] != 1) {
      fail("shapes {} and {} do not broadcast", format_shape(a), format_shape(b));
    }
  }
  return result;
}

size_t resolve_axis(int64_t axis, size_t rank) {
  const auto axes = static_cast<int64_t>(rank);
  if (axis < -axes || axis >= axes) fail("axis {} is out of range for a tensor of rank {}", axis, rank);
  return static_cast<size_t>(axis < 0 ? axis + axes : axis);
}

std::string format_shape(std::span<const int64_t> shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

int64_t size_of_dim(std::string_view name, const Dims& dims) {
  if (const auto entry = dims.find(name); entry != dims.end()) return entry->second;
  if (const std::optional<Formula> formula = Formula::parse(name, dims)) return formula->evaluate(dims);
  std::vector<std::string_view> known;
  for (const auto& dim : dims) known.push_back(dim.first);
  fail("dimension {} has no value{}: give it under \"dims\"{}", in_quotes(name), suggestion(name, known),
       hint(" or with {}", Option::Dim));
}

}  // namespace gradc
