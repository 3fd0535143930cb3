#include "device/origins.h"

#include <algorithm>

namespace gradc {

std::vector<Origin> origins_of(const Kernel& kernel, const Graph& graph) {
  std::vector<Origin> origins;
  for (const NodeId id : kernel.nodes) {
    const Node& node = graph[id];
    // Numbers are shared between nodes, and so are their broadcasts and an update's settings.
    const bool is_setting = node.origin.phase == Phase::Update && is_view(node);
    const bool is_number =
        node.args.empty() || traits_of(graph[beneath_views(graph, id)]).category == Category::Generated;
    if ((is_number || is_setting) && id != kernel.nodes.back()) continue;
    if (std::ranges::find(origins, node.origin) == origins.end()) origins.push_back(node.origin);
  }
  return origins;
}

}  // namespace gradc
