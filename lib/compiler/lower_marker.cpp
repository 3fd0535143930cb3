#include "compiler/lower.h"
#include "graph/loops.h"

namespace gradc::compiler {

Kernel lower_marker(const LoweringContext& context, NodeId id, LoopId loop) {
  const Graph& graph = context.graph;
  const Node& node = graph[id];
  const auto buffer_of = [&](NodeId value) { return context.buffers.of(behind_reshapes(graph, value)); };
  std::vector<NodeId> nodes = {id};
  std::vector<BufferId> sources;
  std::vector<BufferId> results;
  const auto is_its_own = [&](const Node& next) {
    return moves_data(next) && is_given_by_loop(next) && next.args[1] == id;
  };
  for (NodeId own = id + 1; own < graph.size() && is_its_own(graph[own]); ++own) {
    nodes.push_back(own);
    results.push_back(buffer_of(own));
    if (!graph[own].is<prim::Last>()) sources.push_back(buffer_of(graph[own].args[0]));
  }
  if (const auto* settings = node.as<prim::Loop>()) {
    LoopBegin begin{loop, *settings, {}, std::move(sources), std::move(results)};
    if (settings->is_counted) begin.count = buffer_of(node.args[0]);
    return {std::move(begin), std::move(nodes)};
  }
  for (const CarriedPair pair : carried_by(node)) sources.push_back(buffer_of(pair.next));
  for (const NodeId own : nodes) {
    if (graph[own].is<prim::Stack>() && graph[own].args.size() > 2) sources.push_back(buffer_of(graph[own].args[2]));
  }
  LoopEnd end{loop, {}, {}, std::move(sources), std::move(results)};
  if (node.as<prim::LoopEnd>()->has_condition) end.go_on = buffer_of(node.args[1]);
  if (loop_ended_by(graph, node).is_counted) end.passes = buffer_of(id);
  return {std::move(end), std::move(nodes)};
}

}  // namespace gradc::compiler
