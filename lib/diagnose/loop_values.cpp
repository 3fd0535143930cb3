#include "diagnose/loop_values.h"

#include "backends/reference/interpreter.h"

namespace gradc::diagnose {

using reference::Array;

void LoopValues::take(const Graph& graph, const Kernel& marker, const Lookup& value_of) {
  const auto take_value = [&](NodeId id) {
    return value_of(behind_reshapes(graph, id)).relabelled(graph[id].dtype, graph[id].shape);
  };
  for (const NodeId id : marker.nodes) {
    const Node& node = graph[id];
    if (node.is<prim::Carried>() || node.is<prim::Element>()) held_[id] = take_value(node.args[0]);
    if (node.is<prim::Stack>()) rows_[id].push_back(take_value(node.args[0]));
    if (!node.is<prim::LoopEnd>()) continue;
    for (const auto [carried, next] : carried_by(node)) held_[carried] = take_value(next);
  }
}

Array LoopValues::give(const Graph& graph, NodeId id, int64_t passes_made) {
  const Node& node = graph[id];
  if (node.is<prim::Stack>()) return reference::evaluate_node(node, std::exchange(rows_[id], {}));
  if (!node.is<prim::Element>()) return held_.at(node.is<prim::Last>() ? node.args[0] : id);
  const Array pass(DType::I32, {});
  pass[0].integer = passes_made;
  return reference::evaluate_node(node, {held_.at(id), pass});
}

}  // namespace gradc::diagnose
