// The frame of every pass that maps a program to a program.
#pragma once

#include <functional>
#include <vector>

#include "graph/value.h"

namespace gradc {

// Builds a node's replacement in `graph`, whose origin is the node's. `args` replace its data arguments.
using Rewriter = std::function<Value(Graph& graph, NodeId id, const std::vector<Value>& args)>;

// Calls `rewriter` in order on each node that a result needs.
Program rewrite(const Program& program, const Rewriter& rewriter);

// `node` again, over new arguments.
Value rebuild(Graph& graph, const Node& node, const std::vector<Value>& args);

// The node whose memory holds `id`: itself, or what it is a reshape of.
NodeId behind_reshapes(const Graph& graph, NodeId id);

template <class Test>
bool any_node(const Graph& graph, Test test) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (test(graph[id])) return true;
  }
  return false;
}

}  // namespace gradc
