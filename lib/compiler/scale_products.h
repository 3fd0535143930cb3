// Keeps the partial products of a float `prod` in range, by carrying the exponent apart:
//
//   prod(x)   ->   prod(m) * 2^sum(e),   where x = m * 2^e and m is near 1
//
// Otherwise one lane or stage could overflow while another underflows, and a finite product would come out as NaN.
// Scaling by a power of two is exact, so nothing else changes, and no device needs f64 or an instruction of its own.
#pragma once

#include "graph/graph.h"

namespace gradc {

void scale_products(Program& program);

}  // namespace gradc
