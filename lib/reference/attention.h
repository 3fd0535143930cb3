// The attention kernels' meaning. The reference runs attention as its decomposition, and needs these only to check
// another device's kernel on that kernel's own inputs.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "reference/array.h"

namespace gradc::reference {

Array attention(const prim::Attention& how, const std::vector<Array>& args);
Array attention_back(const prim::Attention& how, const std::vector<Array>& args);

}  // namespace gradc::reference
