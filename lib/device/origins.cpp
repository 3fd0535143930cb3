#include "device/origins.h"

#include <algorithm>

namespace gradc {
namespace {

// A number or a count of positions, in any shape.
bool is_generated(const Graph& graph, NodeId id) {
  while (graph[id].is<prim::View>() || graph[id].is<prim::Reshape>()) id = graph[id].args[0];
  return graph[id].is<prim::Fill>() || graph[id].is<prim::Iota>();
}

}  // namespace

std::vector<Origin> origins_of(const Kernel& kernel, const Graph& graph) {
  std::vector<Origin> origins;
  for (const NodeId id : kernel.nodes) {
    const Node& node = graph[id];
    // Numbers are shared between nodes, and so are their broadcasts and an update's settings.
    const bool is_setting = node.origin.phase == Phase::Update && (node.is<prim::View>() || node.is<prim::Reshape>());
    const bool is_number = node.args.empty() || is_generated(graph, id);
    if ((is_number || is_setting) && id != kernel.nodes.back()) continue;
    if (std::ranges::find(origins, node.origin) == origins.end()) origins.push_back(node.origin);
  }
  return origins;
}

}  // namespace gradc
