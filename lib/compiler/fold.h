// Replaces work on constants by its result:
//
//   x * sqrt(c + 1)   ->   x * d
//
// A result is never larger than the constants that it came from, so a broadcast is not written out.
#pragma once

#include "compiler/compile.h"

namespace gradc {

void fold_constants(Program& program, const Evaluator& evaluator);

}  // namespace gradc
