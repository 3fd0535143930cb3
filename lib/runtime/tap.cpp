#include "runtime/tap.h"

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

bool is_in_place(const Graph& graph, NodeId id, const std::string& name, size_t primitive) {
  const Node& node = graph[id];
  return node.primitive.index() == primitive && node.origin.phase == Phase::Forward && node.origin.source >= 0 &&
         can_be_tapped(node) && graph.sources[node.origin.source].name == name;
}

}  // namespace

bool can_be_tapped(const Node& node) {
  return node.is<prim::Alias>() ? node.args.size() > 1 : !node.is<prim::View>() && !node.is<prim::Reshape>();
}

Tap tap_of(const Graph& graph, NodeId id) {
  const Source& source = graph.sources[graph[id].origin.source];
  if (source.op.empty()) return {source.name};
  Tap::Place place{graph[id].primitive.index(), 0};
  for (NodeId before = 0; before < id; ++before) {
    if (is_in_place(graph, before, source.name, place.primitive)) ++place.ordinal;
  }
  return {source.name, place};
}

NodeId find_tapped(const Graph& graph, const Tap& tap) {
  size_t ordinal = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_in_place(graph, id, tap.name, tap.place.value().primitive) && ordinal++ == tap.place.value().ordinal)
      return id;
  }
  fail("node {} is computed in another way for a batch of this size, so its batches cannot be combined",
       in_quotes(tap.name));
}

}  // namespace gradc
