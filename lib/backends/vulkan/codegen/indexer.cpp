#include "backends/vulkan/codegen/indexer.h"

#include <algorithm>
#include <set>

#include "support/text.h"

namespace gradc::vulkan {
namespace {

constexpr std::string_view kAt = "at.";

// (position / divisor % extent) * stride.
struct Digit {
  int64_t divisor;
  int64_t extent;
  int64_t stride;
};

// Least significant first.
std::vector<Digit> digits_of(const Affine& affine, const Shape& space, AxisRange group) {
  std::vector<Digit> digits;
  int64_t divisor = 1;
  for (size_t axis = group.end; axis-- > group.first; divisor *= space[axis]) {
    if (space[axis] == 1) continue;
    if (!digits.empty() && affine.strides[axis] == digits.back().stride * digits.back().extent) {
      digits.back().extent *= space[axis];
    } else {
      digits.push_back({divisor, space[axis], affine.strides[axis]});
    }
  }
  return digits;
}

// Whether `affine` counts up by one through each run, from a multiple of `lanes`.
bool counts_whole_runs(const Affine& affine, const Shape& space, AxisRange group, int lanes) {
  if (lane_stride(affine, space, group, lanes) != 1 || affine.offset % lanes != 0) return false;
  for (size_t axis = 0; axis < space.size(); ++axis) {
    const bool in_group = axis >= group.first && axis < group.end;
    if (!in_group && space[axis] > 1 && affine.strides[axis] % lanes != 0) return false;
  }
  const std::vector<Digit> digits = digits_of(affine, space, group);
  return std::all_of(digits.begin() + 1, digits.end(), [&](const Digit& digit) { return digit.stride % lanes == 0; });
}

}  // namespace

std::optional<int64_t> lane_stride(const Affine& affine, const Shape& space, AxisRange group, int lanes) {
  const std::vector<Digit> digits = digits_of(affine, space, group);
  if (digits.empty() || digits[0].extent % lanes != 0) return std::nullopt;
  return digits[0].stride;
}

std::optional<int64_t> plain_stride(const Affine& affine, const Shape& space, AxisRange group) {
  const std::vector<Digit> digits = digits_of(affine, space, group);
  if (digits.size() > 1) return std::nullopt;
  return digits.empty() ? 0 : digits[0].stride;
}

bool is_vector(const Access& access, const Shape& space, AxisRange group, int lanes) {
  return counts_whole_runs(access.element, space, group, lanes) &&
         std::ranges::all_of(access.guards, [&](const Guard& guard) {
           return lane_stride(guard.index, space, group, lanes) == 0 ||
                  (guard.limit % lanes == 0 && counts_whole_runs(guard.index, space, group, lanes));
         });
}

double spread(const Affine& affine, const Shape& space, AxisRange group) {
  constexpr int64_t kSector = 8;
  const std::vector<Digit> digits = digits_of(affine, space, group);
  const int64_t count = std::min<int64_t>(group.extent_in(space), 32);
  std::set<int64_t> sectors;
  for (int64_t position = 0; position < count; ++position) {
    int64_t offset = 0;
    for (const Digit& digit : digits) offset += position / digit.divisor % digit.extent * std::abs(digit.stride);
    sectors.insert(offset / kSector);
  }
  return static_cast<double>(std::ssize(sectors) * kSector) / static_cast<double>(count);
}

Indexer Indexer::at_lane(int lanes) const {
  Indexer moved = *this;
  moved.lanes_ = lanes;
  return moved;
}

Indexer Indexer::anchored() const {
  Indexer moved = *this;
  moved.has_anchor_ = true;
  return moved;
}

std::string Indexer::index(const Affine& affine) const {
  shader_->reach(affine.lowest(space_));
  shader_->reach(affine.highest(space_));
  std::vector<std::string> terms;
  const auto add_term = [&](const std::string& factor, int64_t stride) {
    if (stride != 0) terms.push_back(stride == 1 ? factor : fmt::format("{} * {}", factor, shader_->index(stride)));
  };
  for (const AxisGroup& group : groups_) {
    std::string position = group.position;
    if (lanes_ > 1 && &group == &groups_.back()) {
      if (const auto stride = lane_stride(affine, space_, group.axes, lanes_)) {
        add_term("Index(lane)", *stride);
      } else {
        position = fmt::format("({} + lane)", position);
      }
    }
    const int64_t size = group.axes.extent_in(space_);
    for (const Digit& digit : digits_of(affine, space_, group.axes)) {
      std::string value = position;
      if (digit.divisor > 1) value = fmt::format("quotient({}, Index({}))", value, shader_->index(digit.divisor));
      if (digit.divisor * digit.extent < size) {
        value = fmt::format("modulo({}, Index({}))", value, shader_->index(digit.extent));
      }
      add_term(value, digit.stride);
    }
  }
  if (terms.empty()) return fmt::format("Index({})", shader_->index(affine.offset));
  if (affine.offset != 0) terms.push_back(shader_->index(affine.offset));
  return join(terms, " + ");
}

std::string Indexer::holds(const std::vector<Guard>& guards) const {
  std::vector<std::string> tests;
  tests.reserve(guards.size());
  for (const Guard& guard : guards) {
    tests.push_back(fmt::format("is_below({}, Index({}))", index(guard.index), shader_->index(guard.limit)));
  }
  // && would branch.
  if (tests.size() > 1 && tests.size() <= 4) return fmt::format("all(bvec{}({}))", tests.size(), join(tests, ", "));
  return join(tests, " && ");
}

std::string Indexer::place(const Access& access, std::string_view shift) const {
  const std::string buffer = shader_->buffer(access.buffer).append(shift);
  const std::string element = index(access.element);
  const auto is_plain = [&](const AxisGroup& group) {
    return !group.position.starts_with(kAt) || plain_stride(access.element, space_, group.axes);
  };
  if (!has_anchor_ || !shift.empty() || access.format || !std::ranges::all_of(groups_, is_plain)) {
    return fmt::format("{}, {}", buffer, element);
  }
  Indexer first(*shader_, space_, groups_);
  for (AxisGroup& group : first.groups_) {
    if (group.position.starts_with(kAt)) group.position.replace(0, kAt.size(), "first.");
  }
  shader_->reach(access.element.highest(space_) - access.element.lowest(space_));
  return fmt::format("anchor({0}, {1}, {2}), {3} - ({1})", buffer, first.index(access.element), size_of(access.dtype),
                     element);
}

std::string Indexer::load(const Access& access, int lanes, std::string_view shift) const {
  if (access.buffer.is_none()) return fmt::format("sum_in({})", index(access.element));  // See vector_product.comp.
  // Widening under the condition would make a driver wait for each load in turn.
  if (!access.guards.empty() && !access.format && is_float(access.dtype) && is_narrow(access.dtype)) {
    return fmt::format("widen_{}({} ? {}({}) : {}(0))", name_of(access.dtype), holds(access.guards),
                       lanes == 1 ? "load_bits16" : "load4_bits16", place(access, shift),
                       lanes == 1 ? "uint" : "uvec2");
  }
  const std::string value = fmt::format("{}({})", shader_->loader(access, lanes), place(access, shift));
  if (access.guards.empty()) return value;
  return fmt::format("({} ? {} : {}(0))", holds(access.guards), value, shader_->type(access.dtype, lanes));
}

std::string Indexer::store(const Access& access, std::string_view value, int lanes) const {
  // A prologue's vector: see vector_product.comp.
  if (access.buffer.is_none())
    return fmt::format("share{}({}, {});", lanes == 1 ? "" : "4", index(access.element), value);
  return fmt::format("{}({}, {});", shader_->storer(access.dtype, lanes), place(access, ""), value);
}

}  // namespace gradc::vulkan
