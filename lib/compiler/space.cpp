#include "compiler/space.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace gradc::compiler {

Space::Space(const std::vector<Shape>& groups) : starts_{0} {
  for (const Shape& group : groups) {
    std::ranges::copy_if(group, std::back_inserter(extents_), [](int64_t size) { return size != 1; });
    starts_.push_back(extents_.size());
  }
}

int64_t Space::size_of_group(size_t group) const {
  return element_count(std::span(extents_).subspan(starts_[group], starts_[group + 1] - starts_[group]));
}

Affine Space::flatten(const Index& index, const Shape& shape) const {
  Affine flat = Affine::constant(extents_.size(), 0);
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) flat.add(index[axis], stride);
  return flat;
}

bool Space::covers(const Affine& flat, int64_t size, size_t axes) const {
  if (flat.offset != 0 || flat.moves_along(axes, extents_.size())) return false;
  int64_t covered = 1;
  for (size_t found = 0; found < axes; ++found) {
    const auto next = std::ranges::find(flat.strides, covered);
    if (next == flat.strides.end()) return false;
    covered *= extents_[next - flat.strides.begin()];
  }
  return covered == size;
}

Index Space::through_view(const Graph& graph, const Node& view, const Index& index, std::vector<Guard>& guards) const {
  const std::vector<Affine>& axes = view.as<prim::View>()->axes;
  const Shape& limits = graph[view.args[0]].shape;
  Index result;
  result.reserve(axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    Affine& position = result.emplace_back(Affine::constant(extents_.size(), axes[axis].offset));
    for (size_t own = 0; own < index.size(); ++own) position.add(index[own], axes[axis].strides[own]);
    if (!axes[axis].stays_below(limits[axis], view.shape) && !position.stays_below(limits[axis], extents_)) {
      guards.push_back({position, limits[axis]});
    }
  }
  return result;
}

std::optional<Index> Space::spread(size_t group, const Shape& shape) {
  Affine flat = Affine::constant(extents_.size(), 0);
  int64_t stride = 1;
  for (size_t axis = starts_[group + 1]; axis-- > starts_[group]; stride *= extents_[axis]) flat.strides[axis] = stride;
  return unflatten(flat, shape);
}

std::optional<Index> Space::reshape(const Index& index, const Shape& from, const Shape& to) {
  // Axes are matched in the shortest runs of equal size, so that those the reshape leaves alone pass as they are.
  Index result;
  for (size_t source = 0, target = 0; target < to.size();) {
    const size_t first = target;
    Affine flat = Affine::constant(extents_.size(), 0);
    int64_t taken = 1;
    int64_t wanted = to[target++];
    while (taken != wanted) {
      if (taken > wanted) {
        wanted *= to[target++];
        continue;
      }
      if (from[source] != 1) {
        flat.add(flat, from[source] - 1);
        flat.add(index[source]);
      }
      taken *= from[source++];
    }
    const std::optional<Index> run = unflatten(flat, std::span(to).subspan(first, target - first));
    if (!run) return std::nullopt;
    result.insert(result.end(), run->begin(), run->end());
  }
  return result;
}

std::optional<Index> Space::unflatten(Affine flat, std::span<const int64_t> shape) {
  Index index(shape.size(), Affine::constant(extents_.size(), 0));
  const auto outermost =
      static_cast<size_t>(std::ranges::find_if(shape, [](int64_t n) { return n != 1; }) - shape.begin());
  for (size_t axis = shape.size(); axis-- > outermost + 1;) {
    const int64_t size = shape[axis];
    Affine& low = index[axis];
    low.offset = (flat.offset % size + size) % size;
    flat.offset = (flat.offset - low.offset) / size;
    for (size_t own = 0; own < extents_.size(); ++own) {
      int64_t& stride = flat.strides[own];
      if (stride % size == 0) {
        stride /= size;
        continue;
      }
      const int64_t period = size / std::gcd(stride, size);
      if (period < extents_[own] && extents_[own] % period == 0) {
        split_ = {own, period};
        return std::nullopt;
      }
      low.strides[own] = std::exchange(stride, 0);
    }
    if (!low.stays_below(size, extents_)) return std::nullopt;
  }
  if (outermost < shape.size()) index[outermost] = flat;
  return index;
}

void Space::split() {
  if (!split_) return;
  const auto [axis, inner] = *split_;
  split_.reset();
  extents_[axis] /= inner;
  extents_.insert(extents_.begin() + static_cast<ptrdiff_t>(axis) + 1, inner);
  for (size_t& start : starts_) start += start > axis ? 1 : 0;
}

void Space::merge(size_t axis) {
  extents_[axis] *= extents_[axis + 1];
  extents_.erase(extents_.begin() + static_cast<ptrdiff_t>(axis) + 1);
  for (size_t& start : starts_) start -= start > axis ? 1 : 0;
}

}  // namespace gradc::compiler
