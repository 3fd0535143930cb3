// Computes something for each node from the same for its arguments, such as a copy in another graph. It meets a loop's
// nodes once. To follow their values from pass to pass, see backends/reference/evaluate.h.
#pragma once

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace gradc {

// `given(id)` may supply a result, so that nothing behind that node is reached. `compute(id, args)` is then called on
// the others, in rising order.
template <class Result, class Given, class Compute>
std::vector<Result> evaluate_in_order(const Graph& graph, const std::vector<NodeId>& wanted, const Given& given,
                                      const Compute& compute) {
  struct Entry {
    std::optional<Result> result;
    int uses = 0;
  };
  std::unordered_map<NodeId, Entry> entries;
  std::vector<NodeId> order;
  for (std::vector<NodeId> pending = wanted; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    Entry& entry = entries[id];
    if (entry.uses++ > 0) continue;
    entry.result = given(id);
    if (entry.result) continue;
    order.push_back(id);
    std::ranges::copy(data_args(graph[id]), std::back_inserter(pending));
  }
  std::sort(order.begin(), order.end());

  const auto use = [&](std::span<const NodeId> ids) {
    std::vector<Result> results;
    for (const NodeId id : ids) {
      Entry& entry = entries[id];
      results.push_back(entry.result.value_or(Result{}));
      if (--entry.uses == 0) entry.result.reset();
    }
    return results;
  };
  for (const NodeId id : order) entries[id].result = compute(id, use(data_args(graph[id])));
  return use(wanted);
}

}  // namespace gradc
