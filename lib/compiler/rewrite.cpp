#include "compiler/rewrite.h"

namespace gradc::compiler {

Program rewrite(const Program& program, const Rewriter& rewriter, const ArgsOf& args_of) {
  Program result{{}, program.slots, program.outputs, program.commits};
  result.graph.sources = program.graph.sources;
  const std::vector<bool> needed = ancestors_of(program.graph, results_of(program), args_of);
  std::vector<NodeId> replacement(program.graph.size(), kNoNode);
  std::vector<Value> args;
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    if (!needed[id]) continue;
    args.clear();
    for (const NodeId arg : args_of(program.graph[id])) args.emplace_back(result.graph, replacement[arg]);
    const auto scope = result.graph.with_origin(program.graph[id].origin);
    const auto recomputing = result.graph.recomputing(program.graph[id].recomputes);
    replacement[id] = rewriter(result.graph, id, args).id();
  }
  for (NodeId& output : result.outputs) output = replacement[output];
  for (Commit& commit : result.commits) commit.value = replacement[commit.value];
  return result;
}

Value rebuild(Graph& graph, const Node& node, const std::vector<Value>& args) {
  return {graph, graph.add_copy(node, ids_of(args))};
}

}  // namespace gradc::compiler
