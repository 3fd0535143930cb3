// Reverse-mode differentiation. Gradients are ordinary nodes added to the same graph, so they can be differentiated
// again. Those of narrow floats are carried, and returned, in f32.
#pragma once

#include <vector>

#include "graph/value.h"

namespace gradc::autodiff {

// The gradient of sum(y * seed) with respect to each of `inputs`, and zeros where `y` does not depend on one.
// Without `differentiable`, a rule may use a kernel that has no gradient of its own.
std::vector<Value> gradients(Value y, Value seed, const std::vector<Value>& inputs, bool differentiable);

struct Seed {
  Value y;
  Value gradient;
};
// The same for the sum over several seeds, but empty where that does not depend on an input.
std::vector<Value> gradients(const std::vector<Seed>& seeds, const std::vector<Value>& inputs, bool differentiable);

// For each node, whether a gradient comes to it from `results`, if only as the zero slope of a step such as floor.
std::vector<bool> reached_by_gradients(const Graph& graph, const std::vector<NodeId>& results);

// Sums a gradient over the axes along which an input of this shape was broadcast.
Value sum_to(Value gradient, const Shape& shape);

inline Origin gradient_origin(const Node& node) { return {node.origin.source, Phase::Backward}; }

}  // namespace gradc::autodiff
