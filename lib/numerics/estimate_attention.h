// The rounding that an attention kernel is allowed, without storing its scores.
#pragma once

#include <vector>

#include "backends/reference/interpreter.h"

namespace gradc {

// Each takes a node's arguments, and gives a bound for each element of each of its results.
reference::Array attention_bound(const prim::Attention& how, const std::vector<reference::Array>& args,
                                 const reference::Array& result);
reference::Array attention_back_bound(const prim::Attention& how, const std::vector<reference::Array>& args);

}  // namespace gradc
