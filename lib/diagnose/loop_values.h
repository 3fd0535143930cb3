// What a loop's own nodes should hold as a watched call goes through it, given what its kernels computed.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "backends/reference/array.h"
#include "device/plan.h"

namespace gradc::diagnose {

class LoopValues {
 public:
  using Lookup = std::function<reference::Array(NodeId)>;

  // Before a marker, `value_of` gives what it reads.
  void take(const Graph& graph, const Kernel& marker, const Lookup& value_of);
  // After it, the value of one of its nodes but the first.
  reference::Array give(const Graph& graph, NodeId id, int64_t passes_made);

 private:
  std::unordered_map<NodeId, reference::Array> held_;  // A carried value, or an element's sequence.
  std::unordered_map<NodeId, std::vector<reference::Array>> rows_;
};

}  // namespace gradc::diagnose
