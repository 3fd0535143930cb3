// Turns a loop nest into a kernel, once it is known which of its roots another kernel needs: drops the other stores and
// the code behind them, and merges axes that every access crosses evenly.
#pragma once

#include <vector>

#include "compiler/lower.h"

namespace gradc {

Kernel finish_kernel(LoopNest nest, const VirtualBuffers& buffers, const std::vector<bool>& is_loaded);

}  // namespace gradc
