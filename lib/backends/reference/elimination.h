// prim::Eliminate and prim::Substitute, in plain loops.
#pragma once

#include <functional>

#include "backends/reference/array.h"
#include "graph/primitive.h"

namespace gradc::reference {

// Called at each step of each matrix, with the matrices so far, before the pivot's row is swapped in.
using EliminationWatcher = std::function<void(const Array& matrices, int64_t matrix, int64_t step, int64_t pivot_row)>;

Array eliminate(const Array& x, bool pivots, const EliminationWatcher& watch = {});

Array substitute(const prim::Substitute& triangle, const Array& a, const Array& b);

}  // namespace gradc::reference
