// The frame of every pass that maps a program to a program.
#pragma once

#include <functional>
#include <vector>

#include "graph/value.h"

namespace gradc::compiler {

// Builds a node's replacement in `graph`, whose new nodes take that node's origin.
using Rewriter = std::function<Value(Graph& graph, NodeId id, const std::vector<Value>& args)>;

// Calls `rewriter` in order on each node that a result needs, with the replacements of `args_of` that node.
Program rewrite(const Program& program, const Rewriter& rewriter, const ArgsOf& args_of = data_args);

// `node` again, over new arguments.
Value rebuild(Graph& graph, const Node& node, const std::vector<Value>& args);

template <class Test>
bool any_node(const Graph& graph, Test test) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (test(graph[id])) return true;
  }
  return false;
}

}  // namespace gradc::compiler
