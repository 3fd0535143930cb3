// Replaces each fused kernel that the target lacks by the decomposition that its primitive carries:
//
//   attention(q, k, v)   ->   contract(softmax(contract(q, k) * scale), v)
//
// It comes first, while gradient rules and the user's layout are still in the graph, and it leaves the rules there.
#pragma once

#include "device/target.h"
#include "graph/graph.h"

namespace gradc {

// The default target has no fused kernels.
Program decompose(Program program, const Target& target = {});

// Of an Attention, or of the one that an AttentionBack differentiates.
AttentionShape attention_shape(const Graph& graph, const Node& kernel);

}  // namespace gradc
