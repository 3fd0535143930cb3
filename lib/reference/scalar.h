// The scalar functions, straight from the C library.
#pragma once

#include "graph/function.h"
#include "reference/array.h"

namespace gradc::reference {

// `operands` is the dtype of the last operand.
Number apply(Function function, DType operands, Number a, Number b = {}, Number c = {});

Number convert(Number x, DType from, DType to, bool rounds);

}  // namespace gradc::reference
