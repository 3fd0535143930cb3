#include "compiler/passes.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/rewrite.h"

namespace gradc::compiler {
namespace {

// For each node, the number of constant elements behind it, or 0 if it is not to be folded.
std::vector<int64_t> constant_elements(const Graph& graph) {
  std::vector<int64_t> elements(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.args.empty()) {
      elements[id] = node.is<prim::Constant>() ? node.size() : static_cast<int64_t>(node.is<prim::Fill>());
      continue;
    }
    // A failure belongs to a call, a constant has one result, blocks stay packed, and a narrow number keeps its digits
    // until it is stored.
    const auto* conversion = node.as<prim::Convert>();
    const bool stays = traits_of(node).can_fail || is_given_by_loop(node) || traits_of(node).results > 1 ||
                       node.is<prim::Dequantise>() ||
                       (conversion != nullptr && !conversion->rounds && is_narrow(node.dtype));
    if (stays || std::ranges::any_of(node.args, [&](NodeId arg) { return elements[arg] == 0; })) continue;
    int64_t behind = 0;
    for (const NodeId arg : node.args) behind += elements[arg];
    if (is_view(node) || node.size() <= behind) elements[id] = std::min(behind, node.size());
  }
  return elements;
}

}  // namespace

void fold_constants(Program& program, const Evaluator& evaluator) {
  const Graph& graph = program.graph;
  const std::vector<int64_t> elements = constant_elements(graph);
  std::unordered_map<NodeId, size_t> position;
  std::vector<NodeId> frontier;
  const auto used_at_run_time = [&](NodeId id) {
    if (elements[id] == 0) return;
    id = beneath_views(graph, id);
    if (!graph[id].args.empty() && position.emplace(id, frontier.size()).second) frontier.push_back(id);
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (elements[id] == 0) std::ranges::for_each(graph[id].args, used_at_run_time);
  }
  std::ranges::for_each(results_of(program), used_at_run_time);
  if (frontier.empty()) return;

  const std::vector<Tensor> values = evaluator(simplify({graph, program.slots, frontier, {}}));
  program = simplify(rewrite(program, [&](Graph& folded, NodeId id, const std::vector<Value>& args) {
    const auto found = position.find(id);
    return found == position.end() ? rebuild(folded, graph[id], args) : constant(folded, values[found->second]);
  }));
}

}  // namespace gradc::compiler
