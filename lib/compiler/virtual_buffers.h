// The buffers that kernels use until the plan has its own: one for each node that is loaded or stored, numbered as they
// are first asked for. assign_buffers then maps them to slots, constants and the arena.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "device/kernel.h"

namespace gradc::compiler {

class VirtualBuffers {
 public:
  BufferId of(NodeId node) {
    const auto [entry, is_new] = buffers_.try_emplace(node, nodes_.size());
    if (is_new) nodes_.push_back(node);
    return entry->second;
  }
  NodeId node_in(BufferId buffer) const { return nodes_[buffer]; }
  // In rising order.
  std::vector<NodeId> nodes_in(const std::vector<BufferId>& buffers) const {
    std::vector<NodeId> nodes(buffers.size());
    std::ranges::transform(buffers, nodes.begin(), [&](BufferId buffer) { return node_in(buffer); });
    std::ranges::sort(nodes);
    return nodes;
  }

 private:
  std::unordered_map<NodeId, BufferId> buffers_;
  std::vector<NodeId> nodes_;
};

struct FusedKernels {
  std::vector<Kernel> kernels;
  VirtualBuffers buffers;
};

}  // namespace gradc::compiler
