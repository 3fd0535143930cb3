// Replaces each fused kernel that the target lacks by the decomposition that its primitive carries:
//
//   attention(q, k, v)   ->   contract(softmax(contract(q, k) * scale), v)
//
// It comes first, while gradient rules and the user's layout are still in the graph, and it leaves the rules there.
#pragma once

#include <optional>

#include "device/target.h"
#include "graph/graph.h"

namespace gradc {

// The default target has no fused kernels.
Program decompose(Program program, const Target& target = {});

// Decomposes what `decompose` has left, but in the kernels' own layout. So each result of a kernel, bar the
// log-sum-exp, has a node of its type to be checked against.
Program decompose_in_place(const Program& program);

// Of an Attention or an AttentionBack.
std::optional<AttentionShape> attention_shape(const Graph& graph, const Node& node);

}  // namespace gradc
