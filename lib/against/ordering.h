// The orders in which two runtimes may hold the elements of one value.
#pragma once

#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace gradc::against {

// Their elements, taken in order, are those of a strided view of ours.
struct Ordering {
  enum class Kind : uint8_t {
    InOrder,     // At most a reshape, or axes of size 1.
    Transposed,  // Either side's axes in another order, which covers split heads.
    Paired,      // Each head's halves on one side are its even and odd elements on the other, as for rotary positions.
  };

  Kind kind = Kind::InOrder;
  Shape sizes{};
  std::vector<int64_t> strides{};
  bool is_inverse = false;  // Ours are the view of theirs.

  bool operator==(const Ordering&) const = default;
  int64_t our_position(int64_t theirs) const;
  Tensor to_ours(const Tensor& theirs, const Shape& shape) const;
};

std::string_view name_of(Ordering::Kind kind);

// For shapes with as many elements. The plainest come first.
std::vector<Ordering> orderings_between(const Shape& ours, const Shape& theirs);
// Only those that the shapes themselves suggest, for a value whose content tells nothing.
// Equal shapes suggest a transpose only with `even_if_equal`.
std::vector<Ordering> evident_orderings(const Shape& ours, const Shape& theirs, bool even_if_equal);

Shape squeezed(Shape shape);

}  // namespace gradc::against
