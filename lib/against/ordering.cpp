#include "against/ordering.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

namespace gradc::against {
namespace {

constexpr size_t kMostPermutedAxes = 5;
constexpr int64_t kLargestHead = 512;

// Every order of the axes but their own. Of many axes, only those in which one has moved.
std::vector<Ordering> transposes_of(const Shape& shape, bool is_inverse) {
  const std::vector<int64_t> strides = contiguous_strides(shape);
  std::vector<Ordering> orderings;
  const auto add = [&](const std::vector<size_t>& order) {
    Ordering& ordering = orderings.emplace_back(Ordering{.kind = Ordering::Kind::Transposed, .is_inverse = is_inverse});
    for (const size_t axis : order) {
      ordering.sizes.push_back(shape[axis]);
      ordering.strides.push_back(strides[axis]);
    }
  };
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (shape.size() <= kMostPermutedAxes) {
    while (std::next_permutation(order.begin(), order.end())) add(order);
    return orderings;
  }
  for (size_t from = 0; from < shape.size(); ++from) {
    for (size_t to = 0; to < shape.size(); ++to) {
      std::vector<size_t> moved = order;
      moved.erase(moved.begin() + static_cast<ptrdiff_t>(from));
      moved.insert(moved.begin() + static_cast<ptrdiff_t>(to), from);
      if (from != to) add(moved);
    }
  }
  return orderings;
}

void add_pairings(const Shape& ours, std::vector<Ordering>& orderings) {
  const int64_t size = element_count(ours);
  for (int64_t head = 4; head <= std::min(ours.back(), kLargestHead); head += head < 16 ? 4 : 8) {
    if (ours.back() % head != 0) continue;
    for (const bool is_inverse : {false, true})
      orderings.push_back({Ordering::Kind::Paired, {size / head, 2, head / 2}, {head, 1, 2}, is_inverse});
  }
}

}  // namespace

int64_t Ordering::our_position(int64_t theirs) const {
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

Tensor Ordering::to_ours(const Tensor& theirs, const Shape& shape) const {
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

std::string_view name_of(Ordering::Kind kind) {
  return std::array{"in order", "transposed", "paired"}[static_cast<size_t>(kind)];
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::vector<Ordering> orderings_between(const Shape& ours, const Shape& theirs) {
  const Shape our_axes = squeezed(ours);
  const Shape their_axes = squeezed(theirs);
  std::vector<Ordering> orderings = {Ordering{}};
  if (our_axes.empty() || element_count(ours) == 0) return orderings;
  // A transpose is worth a try if reshaping its result needs only to split or merge axes.
  const auto add_if_fitting = [&](std::vector<Ordering> transposes, const Shape& other) {
    for (Ordering& ordering : transposes) {
      std::vector<int64_t> cuts = contiguous_strides(ordering.sizes);
      std::ranges::copy(contiguous_strides(other), std::back_inserter(cuts));
      std::ranges::sort(cuts);
      if (std::ranges::adjacent_find(cuts, [](int64_t a, int64_t b) { return b % a != 0; }) == cuts.end())
        orderings.push_back(std::move(ordering));
    }
  };
  add_if_fitting(transposes_of(our_axes, false), their_axes);
  add_if_fitting(transposes_of(their_axes, true), our_axes);
  if (our_axes == their_axes) add_pairings(our_axes, orderings);
  // Where the last axis is a head, its pairing may differ as well as the order of the other axes.
  for (Ordering ordering : std::vector(orderings)) {
    if (ordering.is_inverse || ordering.sizes != their_axes || ordering.strides.back() != 1 ||
        their_axes.back() % 4 != 0)
      continue;
    const int64_t half = their_axes.back() / 2;
    ordering.kind = Ordering::Kind::Paired;
    ordering.sizes.pop_back();
    for (const auto& [first, stride] : {std::pair<int64_t, int64_t>(2, 2), std::pair(half, half)}) {
      Ordering& paired = orderings.emplace_back(ordering);
      paired.sizes.insert(paired.sizes.end(), {first, 2 * half / first});
      paired.strides.push_back(stride);
    }
  }
  return orderings;
}

std::vector<Ordering> evident_orderings(const Shape& ours, const Shape& theirs, bool even_if_equal) {
  const Shape their_axes = squeezed(theirs);
  std::vector<Ordering> orderings;
  const bool are_equal = squeezed(ours) == their_axes;
  if (!are_equal || even_if_equal) orderings = transposes_of(squeezed(ours), false);
  std::erase_if(orderings, [&](const Ordering& ordering) { return ordering.sizes != their_axes; });
  if (orderings.empty() || are_equal) orderings.insert(orderings.begin(), Ordering{});
  return orderings;
}

}  // namespace gradc::against
