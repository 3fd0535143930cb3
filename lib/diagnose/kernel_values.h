// The values that a kernel reads and writes, as nodes of its plan's program.
#pragma once

#include <map>
#include <vector>

#include "backends/reference/interpreter.h"
#include "compiler/compile.h"
#include "runtime/inspector.h"

namespace gradc::diagnose {

// Tensors on the host, by the node whose value they are.
using NodeValues = std::map<NodeId, Tensor>;

reference::Given given_by(const NodeValues& values);

// What the kernel's inputs hold now.
NodeValues read_inputs(const Inspector& inspector, size_t kernel);
// The loop that a marker belongs to, and the buffers of its nodes but the first.
std::pair<LoopId, std::span<const BufferId>> results_of_marker(const Kernel& marker);
// What the slots hold now, for the Input nodes that the plan reads.
NodeValues read_slots(const Inspector& inspector);

// A node's value in a buffer. A part of a concat fills only `runs` stretches of it, and any other value all of it.
struct StoredValue {
  BufferId buffer{};
  NodeId node = kNoNode;
  int64_t first_byte = 0;
  int64_t runs = 1;
  int64_t run_stride = 0;

  Tensor extract(const Graph& graph, const Tensor& whole) const;
  void insert(const Tensor& value, Tensor& whole) const;
};

// For each kernel. A marker stores none.
std::vector<std::vector<StoredValue>> values_stored(const Plan& plan);

template <class Item>
std::vector<NodeId> nodes_of(const std::vector<Item>& items) {
  std::vector<NodeId> nodes;
  for (const Item& item : items) nodes.push_back(item.node);
  return nodes;
}

// Computes nodes on a device, fused or not as `options` say, from `inputs` and nothing behind them. Returns the first.
Tensor run_nodes(const std::shared_ptr<Device>& device, const Graph& graph, const std::vector<NodeId>& nodes,
                 const NodeValues& inputs, compiler::CompileOptions options);
// An element of a node as the kernels of `device` compute it from `inputs`, if there is one and they can.
std::optional<Scalar> element_on(const std::shared_ptr<Device>& device, const Graph& graph, NodeId node,
                                 const NodeValues& inputs, int64_t index);

}  // namespace gradc::diagnose
