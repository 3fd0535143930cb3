// Assignments to a slice, such as x[:, 0] = y. Exporters write one as a scatter among all rows, so its primitives seem
// to mix them.
#include "rows/row_flow.h"

#include <unordered_set>
#include <vector>

#include "backends/reference/interpreter.h"

namespace gradc::rows {
namespace {

// where(is_written, gather(updates, writer), base)
struct Overwrite {
  NodeId is_written;
  NodeId updates;
  NodeId writer;
  NodeId base;
};

std::optional<Overwrite> match_overwrite(const Graph& graph, const Node& node) {
  const auto* map = node.as<prim::Map>();
  if (map == nullptr || map->function != Function::Where) return std::nullopt;
  const Node* picked = &graph[node.args[1]];
  while (picked->is<prim::Reshape>() || picked->is<prim::Convert>()) picked = &graph[picked->args[0]];
  if (!picked->is<prim::Gather>() || picked->origin != node.origin) return std::nullopt;
  return Overwrite{node.args[0], picked->args[0], picked->args[1], node.args[2]};
}

// Whether the graph computes the places with the number of rows, which one size of batch would not show. The scatter's
// own strides may hold that number.
bool places_use_count(const RowFlow& flow, const Overwrite& write, Origin scatter) {
  std::unordered_set<NodeId> seen;
  for (std::vector<NodeId> open = {write.is_written, write.writer}; !open.empty();) {
    const NodeId id = open.back();
    open.pop_back();
    if (flow[id].kind == RowUse::Kind::None || !seen.insert(id).second) continue;
    const Node& node = flow.graph()[id];
    if (flow[id].kind == RowUse::Kind::Count && node.origin != scatter) return true;
    for (const NodeId arg : data_args(node)) open.push_back(arg);
  }
  return false;
}

bool writes_each_row_alike(const RowFlow& flow, const Overwrite& write, int64_t step) {
  const reference::Evaluation places =
      reference::evaluate(flow.graph(), {write.is_written, write.writer}, [](NodeId) { return std::nullopt; });
  if (places.failed_check) return false;
  const reference::Array& is_written = places.values[0];
  const reference::Array& writer = places.values[1];
  const Shape& updates = flow.graph()[write.updates].shape;
  const int64_t written_block = is_written.size() / updates[0];
  const auto update_for = [&](int64_t i) {
    return (i / written_block * updates[1] + writer[i].integer) * updates[2] + i % updates[2];
  };
  const int64_t update_step = flow.step_of(write.updates);
  for (int64_t i = 0; i < is_written.size(); ++i) {
    const int64_t row = i / step % flow.rows();
    const int64_t in_first_row = i - row * step;
    if (is_written[i].integer != is_written[in_first_row].integer) return false;
    if (is_written[i].integer == 0) continue;
    const int64_t update = update_for(i);
    if (update / update_step % flow.rows() != row || update - row * update_step != update_for(in_first_row))
      return false;
  }
  return true;
}

}  // namespace

std::optional<int64_t> step_of_overwrite(const RowFlow& flow, NodeId id) {
  const Node& node = flow.graph()[id];
  const std::optional<Overwrite> write = match_overwrite(flow.graph(), node);
  if (!write || flow.rows() == 1 || node.size() == 0 || !flow.probes().is_in_all(id)) return std::nullopt;
  const auto has_plain_rows = [&](NodeId of) {
    return flow[of].kind == RowUse::Kind::PerRow && !flow[of].is_placed() && flow.step_of(of) > 0;
  };
  // In a graph for one size of batch, the zeros that are written into are a constant.
  const bool is_base_constant = flow[write->base].kind == RowUse::Kind::None && node.size() % flow.rows() == 0;
  if (!has_plain_rows(write->updates) || !(has_plain_rows(write->base) || is_base_constant)) return std::nullopt;
  if (flow[write->is_written].reads_slots || flow[write->writer].reads_slots) return std::nullopt;
  if (flow.probes().size() > 1 && !flow.probes().growing_axis(id)) return std::nullopt;

  const int64_t step = flow.step_of(write->base);
  if (places_use_count(flow, *write, node.origin) || !writes_each_row_alike(flow, *write, step)) return std::nullopt;
  return step;
}

}  // namespace gradc::rows
