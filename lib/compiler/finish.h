// Turns a draft into a kernel, once it is known which of its roots another kernel needs: drops the other stores and
// the code behind them, merges axes that every access crosses evenly, and marks each value's stage in a row.
#pragma once

#include <vector>

#include "compiler/lower.h"

namespace gradc {

Kernel finish_kernel(Draft draft, const std::vector<bool>& is_loaded);

}  // namespace gradc
