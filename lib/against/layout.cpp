#include "against/layout.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

namespace gradc::against {
namespace {

constexpr size_t kMostPermutedAxes = 5;
constexpr int64_t kLargestHead = 512;

// Every order of the axes but their own. Of many axes, only those in which one has moved.
std::vector<Layout> transposes_of(const Shape& shape, bool is_inverse) {
  const std::vector<int64_t> strides = contiguous_strides(shape);
  std::vector<Layout> layouts;
  const auto add = [&](const std::vector<size_t>& order) {
    Layout& layout = layouts.emplace_back(Layout{.kind = Layout::Kind::Transposed, .is_inverse = is_inverse});
    for (const size_t axis : order) {
      layout.sizes.push_back(shape[axis]);
      layout.strides.push_back(strides[axis]);
    }
  };
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (shape.size() <= kMostPermutedAxes) {
    while (std::next_permutation(order.begin(), order.end())) add(order);
    return layouts;
  }
  for (size_t from = 0; from < shape.size(); ++from) {
    for (size_t to = 0; to < shape.size(); ++to) {
      std::vector<size_t> moved = order;
      moved.erase(moved.begin() + static_cast<ptrdiff_t>(from));
      moved.insert(moved.begin() + static_cast<ptrdiff_t>(to), from);
      if (from != to) add(moved);
    }
  }
  return layouts;
}

void add_pairings(const Shape& ours, std::vector<Layout>& layouts) {
  const int64_t size = element_count(ours);
  for (int64_t head = 4; head <= std::min(ours.back(), kLargestHead); head += head < 16 ? 4 : 8) {
    if (ours.back() % head != 0) continue;
    for (const bool is_inverse : {false, true})
      layouts.push_back({Layout::Kind::Paired, {size / head, 2, head / 2}, {head, 1, 2}, is_inverse});
  }
}

}  // namespace

int64_t Layout::our_position(int64_t theirs) const {
  if (kind == Kind::InOrder) return theirs;
  int64_t position = 0;
  if (is_inverse) {
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      position = position * sizes[axis] + theirs / strides[axis] % sizes[axis];
    return position;
  }
  for (size_t axis = sizes.size(); axis-- > 0; theirs /= sizes[axis]) position += theirs % sizes[axis] * strides[axis];
  return position;
}

Tensor Layout::to_ours(const Tensor& theirs, const Shape& shape) const {
  if (kind == Kind::InOrder) return theirs.decoded().reshaped(shape);
  Tensor ours(theirs.dtype(), shape);
  const int64_t width = size_of(theirs.dtype());
  const std::byte* source = theirs.bytes().data();
  std::byte* target = ours.mutable_bytes().data();
  std::vector<int64_t> index(sizes.size());
  for (int64_t i = 0, viewed = 0; i < theirs.size(); ++i) {
    std::memcpy(target + (is_inverse ? i : viewed) * width, source + (is_inverse ? viewed : i) * width, width);
    for (size_t axis = sizes.size(); axis-- > 0;) {
      viewed += strides[axis];
      if (++index[axis] < sizes[axis]) break;
      viewed -= strides[axis] * sizes[axis];
      index[axis] = 0;
    }
  }
  return ours;
}

std::string_view name_of(Layout::Kind kind) {
  return std::array{"in order", "transposed", "paired"}[static_cast<size_t>(kind)];
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::vector<Layout> layouts_between(const Shape& ours, const Shape& theirs) {
  const Shape our_axes = squeezed(ours);
  const Shape their_axes = squeezed(theirs);
  std::vector<Layout> layouts = {Layout{}};
  if (our_axes.empty() || element_count(ours) == 0) return layouts;
  // A transpose is worth a try if reshaping its result needs only to split or merge axes.
  const auto add_if_fitting = [&](std::vector<Layout> transposes, const Shape& other) {
    for (Layout& layout : transposes) {
      std::vector<int64_t> cuts = contiguous_strides(layout.sizes);
      std::ranges::copy(contiguous_strides(other), std::back_inserter(cuts));
      std::ranges::sort(cuts);
      if (std::ranges::adjacent_find(cuts, [](int64_t a, int64_t b) { return b % a != 0; }) == cuts.end())
        layouts.push_back(std::move(layout));
    }
  };
  add_if_fitting(transposes_of(our_axes, false), their_axes);
  add_if_fitting(transposes_of(their_axes, true), our_axes);
  if (our_axes == their_axes) add_pairings(our_axes, layouts);
  // Where the last axis is a head, its pairing may differ as well as the order of the other axes.
  for (Layout layout : std::vector(layouts)) {
    if (layout.is_inverse || layout.sizes != their_axes || layout.strides.back() != 1 || their_axes.back() % 4 != 0)
      continue;
    const int64_t half = their_axes.back() / 2;
    layout.kind = Layout::Kind::Paired;
    layout.sizes.pop_back();
    for (const auto& [first, stride] : {std::pair<int64_t, int64_t>(2, 2), std::pair(half, half)}) {
      Layout& paired = layouts.emplace_back(layout);
      paired.sizes.insert(paired.sizes.end(), {first, 2 * half / first});
      paired.strides.push_back(stride);
    }
  }
  return layouts;
}

std::vector<Layout> evident_layouts(const Shape& ours, const Shape& theirs, bool even_if_equal) {
  const Shape their_axes = squeezed(theirs);
  std::vector<Layout> layouts;
  const bool are_equal = squeezed(ours) == their_axes;
  if (!are_equal || even_if_equal) layouts = transposes_of(squeezed(ours), false);
  std::erase_if(layouts, [&](const Layout& layout) { return layout.sizes != their_axes; });
  if (layouts.empty() || are_equal) layouts.insert(layouts.begin(), Layout{});
  return layouts;
}

}  // namespace gradc::against
