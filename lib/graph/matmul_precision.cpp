#include "graph/matmul_precision.h"

namespace gradc {

std::optional<size_t> partner_of_quantised(const Graph& graph, const Node& node) {
  if (!node.is<prim::Contract>() || terms_of(node, graph[node.args[0]].shape) % kQuantisedGroup != 0)
    return std::nullopt;
  const auto is_quantised = [&](NodeId id) {
    while (is_view(graph[id]) || is_identity(graph[id])) id = graph[id].args[0];
    const auto* blocks = graph[id].as<prim::Dequantise>();
    return blocks != nullptr && !traits_of(blocks->format).plain;
  };
  const bool is_first = is_quantised(node.args[0]);
  if (is_first == is_quantised(node.args[1])) return std::nullopt;
  return is_first ? 1 : 0;
}

}  // namespace gradc
