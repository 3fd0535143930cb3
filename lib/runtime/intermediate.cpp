#include "runtime/intermediate.h"

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

bool is_in_place(const Graph& graph, NodeId id, const std::string& name, size_t primitive) {
  const Node& node = graph[id];
  return node.primitive.index() == primitive && node.origin.phase == Phase::Forward && node.origin.source >= 0 &&
         can_be_intermediate(node) && graph.sources[node.origin.source].name == name;
}

}  // namespace

bool can_be_intermediate(const Node& node) {
  return node.is<prim::Alias>() ? node.args.size() > 1 : !node.is<prim::View>() && !node.is<prim::Reshape>();
}

NodeId behind_views(const Graph& graph, NodeId id) {
  while (!can_be_intermediate(graph[id])) id = graph[id].args[0];
  return id;
}

Intermediate intermediate_at(const Graph& graph, NodeId id) {
  const Source& source = graph.sources[graph[id].origin.source];
  if (source.op.empty()) return {source.name};
  Intermediate::Place place{graph[id].primitive.index(), 0};
  for (NodeId before = 0; before < id; ++before) {
    if (is_in_place(graph, before, source.name, place.primitive)) ++place.ordinal;
  }
  return {source.name, place};
}

NodeId find_intermediate(const Graph& graph, const Intermediate& intermediate) {
  size_t ordinal = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_in_place(graph, id, intermediate.name, intermediate.place.value().primitive) &&
        ordinal++ == intermediate.place.value().ordinal)
      return id;
  }
  fail("node {} is computed in another way for a batch of this size, so its batches cannot be combined",
       in_quotes(intermediate.name));
}

}  // namespace gradc
