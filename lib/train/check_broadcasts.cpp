#include "train/check_broadcasts.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

const Source* source_of(const Graph& graph, NodeId id) {
  return graph[id].origin.source < 0 ? nullptr : &graph.sources[graph[id].origin.source];
}

// The nearest value behind `id` that was not merely laid out anew by a node for which `passes` holds.
template <class Test>
NodeId behind_layout(const Graph& graph, NodeId id, const Test& passes) {
  const auto is_layout = [](const Node& node) {
    return node.is<prim::View>() || node.is<prim::Reshape>() || node.is<prim::Convert>() || node.is<prim::Alias>();
  };
  while (is_layout(graph[id]) && source_of(graph, id) != nullptr && passes(*source_of(graph, id))) {
    id = graph[id].args[0];
  }
  return id;
}

// PyTorch's losses export their broadcast as an Expand of each operand.
NodeId operand_behind(const Graph& graph, NodeId id, const Source* op) {
  return behind_layout(graph, id, [&](const Source& source) {
    return &source == op || source.op == "onnx.Expand" || source.op == "cast" || source.op == "onnx.Identity";
  });
}

}  // namespace

void check_broadcasts(const RowFlow& flow, NodeId loss, const Dataset& set) {
  const Graph& graph = flow.graph();
  const int64_t rows = flow.rows();
  const auto is_data = [&](NodeId id) {
    const Source* source = source_of(graph, id);
    return source != nullptr && std::ranges::count(set.columns, source->name, &Column::input) > 0;
  };
  const std::vector<bool> is_needed = ancestors_of(graph, {loss});
  for (NodeId id = 0; id < graph.size() && rows > 1; ++id) {
    const Node& node = graph[id];
    if (!is_needed[id] || !node.is<prim::Map>() || node.shape != Shape{rows, rows}) continue;
    NodeId column = kNoNode;
    NodeId list = kNoNode;
    for (const NodeId arg : node.args) {
      const NodeId operand = operand_behind(graph, arg, source_of(graph, id));
      if (flow[operand].kind != RowUse::Kind::PerRow || graph[operand].origin == node.origin) continue;
      if (graph[operand].shape == Shape{rows, 1}) column = operand;
      if (graph[operand].shape == Shape{rows}) list = operand;
    }
    if (column == kNoNode || list == kNoNode || !(is_data(column) || is_data(list))) continue;
    // As in labels[:, None] == labels, which can only mean all pairs.
    const auto root = [&](NodeId of) { return behind_layout(graph, of, [](const Source&) { return true; }); };
    if (root(column) == root(list)) continue;
    fail(
        "node {}: {} is [n, 1] and {} is [n], which would broadcast each other to [n, n]: reshape one to the other's "
        "shape, or the second to [1, n] if all pairs of rows are meant",
        graph.describe(node.origin), in_quotes(graph.label(graph[column].origin)),
        in_quotes(graph.label(graph[list].origin)));
  }
}

}  // namespace gradc
