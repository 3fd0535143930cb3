#include "graph/affine.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

namespace gradc {

Affine Affine::along(size_t axes, size_t axis, int64_t stride, int64_t offset) {
  Affine result = constant(axes, offset);
  result.strides[axis] = stride;
  return result;
}

void Affine::add(const Affine& other, int64_t factor) {
  offset += other.offset * factor;
  for (size_t axis = 0; axis < strides.size(); ++axis) strides[axis] += other.strides[axis] * factor;
}

int64_t Affine::lowest(std::span<const int64_t> space) const {
  int64_t result = offset;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    result += std::min<int64_t>(strides[axis], 0) * (space[axis] - 1);
  return result;
}

int64_t Affine::highest(std::span<const int64_t> space) const {
  int64_t result = offset;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    result += std::max<int64_t>(strides[axis], 0) * (space[axis] - 1);
  return result;
}

bool Affine::moves_along(size_t first_axis, size_t end_axis) const {
  for (size_t axis = first_axis; axis < end_axis; ++axis) {
    if (strides[axis] != 0) return true;
  }
  return false;
}

std::string format_affine(const Affine& affine) {
  std::string text;
  const auto append = [&](int64_t factor, const std::string& term) {
    if (!text.empty()) text += factor < 0 ? " - " : " + ";
    if (text.empty() && factor < 0) text += "-";
    text += term;
  };
  for (size_t axis = 0; axis < affine.strides.size(); ++axis) {
    const int64_t stride = affine.strides[axis];
    if (stride == 0) continue;
    append(stride, std::abs(stride) == 1 ? fmt::format("i{}", axis) : fmt::format("{}*i{}", std::abs(stride), axis));
  }
  if (affine.offset != 0 || text.empty()) append(affine.offset, fmt::format("{}", std::abs(affine.offset)));
  return text;
}

}  // namespace gradc
