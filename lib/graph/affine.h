// offset + strides . position: the one form of index arithmetic, in views and in kernels.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace gradc {

struct Affine {
  int64_t offset = 0;
  std::vector<int64_t> strides;  // One for each axis of the space that it ranges over. Any sign, or 0.

  static Affine constant(size_t axes, int64_t value) { return {value, std::vector<int64_t>(axes)}; }
  static Affine along(size_t axes, size_t axis, int64_t stride = 1, int64_t offset = 0);

  void add(const Affine& other, int64_t factor = 1);
  // The extremes over a space with no empty axis.
  int64_t lowest(std::span<const int64_t> space) const;
  int64_t highest(std::span<const int64_t> space) const;
  bool stays_below(int64_t limit, std::span<const int64_t> space) const {
    return lowest(space) >= 0 && highest(space) < limit;
  }
  bool moves_along(size_t first_axis, size_t end_axis) const;

  bool operator==(const Affine&) const = default;
};

std::string format_affine(const Affine& affine);  // "4*i0 + i2 - 1"

}  // namespace gradc
