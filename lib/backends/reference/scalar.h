// The scalar functions, straight from the C library.
#pragma once

#include "backends/reference/array.h"
#include "graph/function.h"

namespace gradc::reference {

// `operands` is the dtype of the last operand.
Number apply(Function function, DType operands, Number a, Number b = {}, Number c = {});

void apply_each(Function function, DType operands, const Number* a, const Number* b, const Number* c, Number* results,
                int64_t count);
// totals[i * step] = function(totals[i * step], terms[i]), for rising i.
void apply_onto(Function function, DType operands, Number* totals, int64_t step, const Number* terms, int64_t count);

Number convert(Number x, DType from, DType to, bool rounds);

}  // namespace gradc::reference
