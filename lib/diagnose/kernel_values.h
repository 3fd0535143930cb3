// The values that a kernel reads and writes, as nodes of its plan's program.
#pragma once

#include <map>
#include <vector>

#include "backends/reference/interpreter.h"
#include "compiler/compile.h"
#include "runtime/executable.h"

namespace gradc {

// Tensors on the host, by the node whose value they are.
using NodeValues = std::map<NodeId, Tensor>;

reference::Given given_by(const NodeValues& values);

// What the kernel's inputs hold now.
NodeValues read_inputs(const Executable& executable, size_t kernel);
// What the slots hold now, for the Input nodes that the plan reads.
NodeValues read_slots(const Executable& executable);

// A node's value in a buffer. A part of a concat fills only `runs` stretches of it, and any other value all of it.
struct Written {
  BufferId buffer = -1;
  NodeId node = kNoNode;
  int64_t first_byte = 0;
  int64_t runs = 1;
  int64_t run_stride = 0;

  Tensor extract(const Graph& graph, const Tensor& whole) const;
  void insert(const Tensor& value, Tensor& whole) const;
};

// For each kernel.
std::vector<std::vector<Written>> values_written(const Plan& plan);

// Computes nodes on a device, fused or not as `options` say, from `inputs` and nothing behind them. Returns the first.
Tensor run_nodes(const std::shared_ptr<Device>& device, const Graph& graph, const std::vector<NodeId>& nodes,
                 const NodeValues& inputs, CompileOptions options);

}  // namespace gradc
