// A kernel's iteration space, and the index arithmetic that follows a position in it through views and reshapes.
//
// Indices stay affine, with no division. A reshape that cuts across an axis asks for that axis to be split:
// over a space [12], an element of a [3, 4] tensor is not affine, but over [3, 4] it is.
#pragma once

#include <optional>
#include <vector>

#include "device/kernel.h"

namespace gradc::compiler {

// For each axis of a tensor, where the kernel is along it.
using Index = std::vector<Affine>;

class Space {
 public:
  // Each group of axes has one part to play: a row kernel's outer and inner axes, say. Axes of size 1 are dropped.
  explicit Space(const std::vector<Shape>& groups);

  const Shape& extents() const { return extents_; }
  size_t groups() const { return starts_.size() - 1; }
  size_t start_of(size_t group) const { return starts_[group]; }  // Of the group's axes. `groups()` gives the end.
  int64_t size_of_group(size_t group) const;

  // The row-major position of `index` in `shape`.
  Affine flatten(const Index& index, const Shape& shape) const;
  // Whether `flat` takes each value in [0, size) once as the first `axes` axes move, and ignores the others.
  bool covers(const Affine& flat, int64_t size, size_t axes) const;
  // The index into a view's argument. Adds a guard wherever that can be out of range.
  Index through_view(const Graph& graph, const Node& view, const Index& index, std::vector<Guard>& guards) const;

  // These give nothing where the result is not affine, and then may have asked for a split.
  std::optional<Index> spread(size_t group, const Shape& shape);  // Over a tensor of the group's size, in order.
  std::optional<Index> reshape(const Index& index, const Shape& from, const Shape& to);

  bool wants_split() const { return split_.has_value(); }
  // Makes the split that was asked for. Every index made before it is void.
  void split();
  // Makes axis `axis + 1` part of axis `axis`.
  void merge(size_t axis);

 private:
  std::optional<Index> unflatten(Affine flat, std::span<const int64_t> shape);

  struct Split {
    size_t axis;
    int64_t inner;
  };

  Shape extents_;
  std::vector<size_t> starts_;
  std::optional<Split> split_;
};

}  // namespace gradc::compiler
