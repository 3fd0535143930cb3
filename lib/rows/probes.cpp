#include "rows/probes.h"

#include <algorithm>

#include "backends/reference/interpreter.h"

namespace gradc::rows {
namespace {

std::vector<std::vector<NodeId>> nodes_by_source(const Graph& graph) {
  std::vector<std::vector<NodeId>> nodes(graph.sources.size() + 1);
  for (NodeId id = 0; id < graph.size(); ++id) nodes[graph[id].origin.source + 1].push_back(id);
  return nodes;
}

// An op may take more steps at a larger size, so its primitives are paired from both ends.
std::vector<NodeId> pair_nodes(const Graph& first, const Graph& other) {
  std::vector<NodeId> ids(first.size(), kNoNode);
  const auto pair_alike = [&](const auto& ours, const auto& theirs) {
    for (size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i) {
      const Node& node = first[ours[i]];
      const Node& twin = other[theirs[i]];
      const bool is_alike = node.primitive.index() == twin.primitive.index() &&
                            node.shape.size() == twin.shape.size() &&
                            (!node.is<prim::Map>() || node.primitive == twin.primitive);
      if (!is_alike) return;
      ids[ours[i]] = theirs[i];
    }
  };
  const auto ours = nodes_by_source(first);
  const auto theirs = nodes_by_source(other);
  for (size_t source = 0; source < ours.size(); ++source) {
    pair_alike(ours[source], theirs[source]);
    pair_alike(std::vector(ours[source].rbegin(), ours[source].rend()),
               std::vector(theirs[source].rbegin(), theirs[source].rend()));
  }
  return ids;
}

}  // namespace

void Probes::add(int64_t rows, Program program) {
  probes_.push_back({rows, std::move(program)});
  probes_.back().ids = pair_nodes(graph(), probes_.back().program.graph);
}

bool Probes::is_in_all(NodeId id) const {
  return std::ranges::all_of(probes_, [&](const Probe& probe) { return probe.ids[id] != kNoNode; });
}

template <class Test>
bool Probes::any_other(NodeId id, const Test& test) const {
  for (size_t probe = 1; probe < size(); ++probe) {
    if (test(counterpart(id, probe), rows(probe))) return true;
  }
  return false;
}

bool Probes::changes_shape(NodeId id) const {
  return any_other(id, [&](const Node& other, int64_t /*rows*/) { return other.shape != graph()[id].shape; });
}

bool Probes::changes_values(NodeId id) const {
  const Node& node = graph()[id];
  return any_other(id, [&](const Node& other, int64_t /*rows*/) {
    // A constant that grows is known by its first value.
    if (const auto* constant = node.as<prim::Constant>(); constant != nullptr && other.shape != node.shape) {
      return node.size() > 0 && other.size() > 0 && constant->value.at(0) != other.as<prim::Constant>()->value.at(0);
    }
    return (node.is<prim::Constant>() || node.is<prim::Fill>() || node.is<prim::View>()) &&
           other.primitive != node.primitive;
  });
}

bool Probes::computes_same_values(NodeId id) const {
  const auto values = [&](const Probe& probe) {
    return reference::evaluate(probe.program.graph, {probe.ids[id]}, [](NodeId) { return std::nullopt; })
        .values[0]
        .rounded();
  };
  const Tensor first = values(probes_[0]);
  return std::all_of(probes_.begin() + 1, probes_.end(),
                     [&](const Probe& other) { return values(other).same_bits(first); });
}

std::optional<size_t> Probes::growing_axis(NodeId id) const {
  const Shape& shape = graph()[id].shape;
  for (size_t axis = 0; axis < shape.size() && size() > 1; ++axis) {
    if (shape[axis] == 0 || shape[axis] % rows() != 0) continue;
    const auto differs = [&](const Node& other, int64_t other_rows) {
      Shape grown = shape;
      grown[axis] = shape[axis] / rows() * other_rows;
      return grown != other.shape;
    };
    if (!any_other(id, differs)) return axis;
  }
  return std::nullopt;
}

}  // namespace gradc::rows
