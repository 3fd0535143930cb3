// A Fourier transform as products with tables.
#pragma once

#include "graph/value.h"
#include "ops/shapes.h"

namespace gradc {

// The decomposition of prim::Fourier.
Value fourier_by_products(const prim::Fourier& transform, Value x, const Shape& result);

// [shape..., 2], from the number at each row-major position.
template <class At>
Value complex_table(Value like, const Shape& shape, const At& at) {
  Tensor table(like.dtype(), joined({shape, {2}}));
  for (int64_t i = 0; i < table.size() / 2; ++i) {
    const auto number = at(i);
    table.set(2 * i, Scalar::of_real(number.real()));
    table.set(2 * i + 1, Scalar::of_real(number.imag()));
  }
  return constant(like.graph(), table);
}

}  // namespace gradc
