// Index arithmetic. A shader knows its position as one flat index for each group of axes, such as the rows of a
// product. An Affine becomes a sum of digits of those, and axes that it steps through evenly need no division.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/vulkan/codegen/shader_writer.h"

namespace gradc::vulkan {

struct AxisGroup {
  std::string position;  // A GLSL expression: the row-major index into these axes.
  AxisRange axes;
};

// How far `affine` moves at each step of an aligned run of `lanes` positions in `group`, if that is constant.
std::optional<int64_t> lane_stride(const Affine& affine, const Shape& space, AxisRange group, int lanes);

// The same for every step through the group.
std::optional<int64_t> plain_stride(const Affine& affine, const Shape& space, AxisRange group);

// Whether each such run is one aligned piece of memory, with its guards all true or all false.
bool is_vector(const Access& access, const Shape& space, AxisRange group, int lanes);

// The mean distance in memory between neighbouring positions in `group`, counting a far one as a cache sector away.
double spread(const Affine& affine, const Shape& space, AxisRange group);

class Indexer {
 public:
  // Axes in no group are taken to be at 0.
  Indexer(ShaderWriter& shader, Shape space, std::vector<AxisGroup> groups)
      : shader_(&shader), space_(std::move(space)), groups_(std::move(groups)) {}

  // The same at position + `lane` in the last group, where the position is a multiple of `lanes`.
  Indexer at_lane(int lanes) const;
  // The same, but where strides are plain it reaches the Position `at` by its distance from the Position `first`.
  Indexer anchored() const;

  std::string index(const Affine& affine) const;
  // Empty when there are none.
  std::string holds(const std::vector<Guard>& guards) const;
  // One element or a quad, and 0 where a guard fails. `shift` is appended to the address.
  std::string load(const Access& access, int lanes = 1, std::string_view shift = "") const;
  std::string store(const Access& access, std::string_view value, int lanes = 1) const;

  const Shape& space() const { return space_; }
  AxisRange lane_group() const { return groups_.back().axes; }

 private:
  // The base and the index that the functions of memory.glsl take.
  std::string place(const Access& access, std::string_view shift) const;

  ShaderWriter* shader_;
  Shape space_;
  std::vector<AxisGroup> groups_;
  int lanes_ = 1;
  bool has_anchor_ = false;
};

}  // namespace gradc::vulkan
