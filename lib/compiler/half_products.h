// Rounds the f32 operands of products to f16, for --matmul-precision f16:
//
//   contract(relu(h), transpose(w))   ->   contract(cast(relu(h)), transpose(cast(w)))
//
// The cast goes beneath the views, so that the forward and backward products share one copy, and it fuses into the
// kernel that makes the operand.
#pragma once

#include "device/target.h"
#include "graph/graph.h"

namespace gradc {

void use_half_products(Program& program, const Target& target);

}  // namespace gradc
