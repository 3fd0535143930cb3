// Sums of products in f64, with separate multiplies and adds in an order that the shapes alone decide.
// Those of integers are exact.
#pragma once

#include "backends/reference/array.h"
#include "graph/graph.h"

namespace gradc::reference {

double dot(const Number* a, const Number* b, int64_t count);

// to += factor * from, which do not overlap.
void add_scaled(Number* to, double factor, const Number* from, int64_t count);

// Fills `result`, which holds zeros.
void contract(const prim::Contract& how, const Array& a, const Array& b, const Array& result);

}  // namespace gradc::reference
