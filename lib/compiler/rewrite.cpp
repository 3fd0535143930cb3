#include "compiler/rewrite.h"

#include <algorithm>

namespace gradc {

Program rewrite(const Program& program, const Rewriter& rewriter) {
  Program result{{}, program.slots, program.outputs, program.commits};
  result.graph.sources = program.graph.sources;
  const std::vector<bool> needed = ancestors_of(program.graph, results_of(program));
  std::vector<NodeId> replacement(program.graph.size(), kNoNode);
  std::vector<Value> args;
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    if (!needed[id]) continue;
    args.clear();
    for (const NodeId arg : data_args(program.graph[id])) args.emplace_back(result.graph, replacement[arg]);
    result.graph.origin = program.graph[id].origin;
    replacement[id] = rewriter(result.graph, id, args).id();
  }
  for (NodeId& output : result.outputs) output = replacement[output];
  for (Commit& commit : result.commits) commit.value = replacement[commit.value];
  return result;
}

Value rebuild(Graph& graph, const Node& node, const std::vector<Value>& args) {
  std::vector<NodeId> ids(args.size());
  std::ranges::transform(args, ids.begin(), &Value::id);
  return {graph, graph.add(node.primitive, std::move(ids), node.dtype, node.shape)};
}

NodeId behind_reshapes(const Graph& graph, NodeId id) {
  while (graph[id].is<prim::Reshape>()) id = graph[id].args[0];
  return id;
}

}  // namespace gradc
