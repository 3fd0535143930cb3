// prim::Fourier, by the textbook recursion.
#pragma once

#include "backends/reference/array.h"
#include "graph/primitive.h"

namespace gradc::reference {

Array fourier(const prim::Fourier& how, const Array& x, const Shape& shape);

}  // namespace gradc::reference
