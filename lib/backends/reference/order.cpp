#include "backends/reference/order.h"

#include <algorithm>

#include "support/error.h"

namespace gradc::reference {
namespace {

constexpr NodeId kAfterAll = INT32_MAX;

}  // namespace

EvaluationOrder::EvaluationOrder(const Graph& graph, const std::vector<NodeId>& wanted,
                                 const std::function<bool(NodeId)>& is_given)
    : graph_(graph) {
  const std::vector<NodeId> computed = reach(wanted, is_given);
  for (const NodeId id : computed) place(id);
  for (const NodeId id : wanted) entries_[id].last_reader = kAfterAll;
  for (const auto& [id, entry] : entries_) {
    if (entry.last_reader != kNoNode && entry.last_reader != kAfterAll)
      entries_.at(entry.last_reader).dropped.push_back(id);
  }
}

std::span<const NodeId> EvaluationOrder::args_of(NodeId id) const {
  const Node& node = graph_[id];
  if (node.is<prim::LoopEnd>()) return {};
  return node.is<prim::Captured>() ? data_args(node).first(1) : data_args(node);
}

// A loop's end is the last argument of what leaves it, and so is met before its body.
std::vector<NodeId> EvaluationOrder::reach(std::vector<NodeId> pending, const std::function<bool(NodeId)>& is_given) {
  std::vector<NodeId> computed;
  std::unordered_map<NodeId, NodeId> next_of;
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    const auto [entry, is_new] = entries_.try_emplace(id);
    if (!is_new || (entry->second.is_given = is_given(id))) continue;
    computed.push_back(id);
    const Node& node = graph_[id];
    if (const auto* end = node.as<prim::LoopEnd>()) {
      regions_[node.args[0]];
      for (const auto [carried, next] : carried_by(node)) next_of[carried] = next;
      pending.insert(pending.end(), node.args.begin(),
                     node.args.begin() + static_cast<ptrdiff_t>(end->first_carried()));
    } else if (node.is<prim::Loop>()) {
      if (!regions_.contains(id)) fail("it needs a value that changes from one pass of a loop to the next");
      const size_t counts = node.as<prim::Loop>()->is_counted ? 1 : 0;
      pending.insert(pending.end(), node.args.begin(), node.args.begin() + static_cast<ptrdiff_t>(counts));
    } else {
      std::ranges::copy(leaves_loop(node) ? data_args(node).first(2) : args_of(id), std::back_inserter(pending));
    }
    if (const auto next = next_of.find(id); next != next_of.end()) {
      regions_[node.args[1]].carried.push_back({id, next->second});
      pending.push_back(next->second);
    }
  }
  std::ranges::sort(computed);
  for (const NodeId id : computed) {
    if (graph_[id].is<prim::LoopEnd>()) entries_[graph_[id].args[0]].end = id;
  }
  return computed;
}

void EvaluationOrder::place(NodeId id) {
  const Node& node = graph_[id];
  Entry& entry = entries_[id];
  for (const NodeId arg : data_args(node)) {
    if (const auto found = entries_.find(arg); found != entries_.end())
      entry.scope = std::max(entry.scope, found->second.scope);
  }
  if (node.is<prim::Loop>()) {
    entry.around = std::exchange(entry.scope, id);
    if (node.as<prim::Loop>()->is_counted) note_read(node.args[0], id, id);
  } else if (node.is<prim::LoopEnd>()) {
    const NodeId loop = node.args[0];
    entry.scope = entries_[loop].around;
    regions_[entry.scope].nodes.push_back(id);
    if (node.as<prim::LoopEnd>()->has_condition) note_read(node.args[1], kAfterAll, loop);
    for (const CarriedPair pair : regions_[loop].carried) note_read(pair.next, kAfterAll, loop);
  } else if (leaves_loop(node)) {
    const NodeId loop = graph_[node.args[1]].args[0];
    entry.scope = entries_[node.args[1]].scope;
    regions_[loop].exits.push_back(id);
    note_read(node.args[0], kAfterAll, loop);
  } else {
    regions_[entry.scope].nodes.push_back(id);
    for (const NodeId arg : args_of(id)) note_read(arg, id, entry.scope);
  }
}

// A loop reads what is outside it until it ends.
void EvaluationOrder::note_read(NodeId value, NodeId reader, NodeId scope) {
  Entry& entry = entries_[value];
  for (; scope != entry.scope; scope = entries_[scope].around) reader = entries_[scope].end;
  entry.last_reader = std::max(entry.last_reader, reader);
}

}  // namespace gradc::reference
