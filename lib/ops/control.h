// Loops and branches, for the ops that take a body.
#pragma once

#include <vector>

#include "graph/loops.h"
#include "ops/op.h"

namespace gradc {

// Has each carried value take on the output of `body` that is `first_output` places further on.
void carry_on(LoopBuilder& loop, std::span<const Value> carried, const Subgraph& body,
              const std::vector<Value>& outputs, size_t first_output = 0);

// `x` as a bool scalar. Fails, with `role` in the message, unless it has one element.
Value as_condition(Value x, std::string_view role);

// Only the branch that `condition` picks is run.
std::vector<Value> branch(Value condition, const std::vector<Subgraph>& bodies, const std::vector<Value>& args);

}  // namespace gradc
