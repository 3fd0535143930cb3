// The third IR: kernels in order, and where each value lives.
#pragma once

#include <string>
#include <vector>

#include "device/kernel.h"
#include "graph/graph.h"

namespace gradc {

struct Buffer {
  enum class Kind : uint8_t {
    Arena,
    Slot,      // The program's slot number `index`.
    Constant,  // The value of `node`, a prim::Constant.
  };

  Kind kind = Kind::Arena;
  NodeId node = kNoNode;  // Whose value it holds, contiguously. None for a slot that is only written.
  int64_t bytes = 0;      // 0 only for an empty output, which no kernel touches.
  size_t index = 0;       // The slot, or the arena's block.
  int64_t offset = 0;     // Into that block.
  // The kernels from its first write to its last read. An output lives to the end: one past the last kernel.
  size_t first_use = 0;
  size_t last_use = 0;
};

std::string_view name_of(Buffer::Kind kind);

struct Plan {
  Program program;  // As simplified. Kernels and buffers name its nodes.
  std::vector<Buffer> buffers{};
  std::vector<Kernel> kernels{};  // Commits come last.
  // One for each of program.outputs, with that node's dtype and shape. Buffers may repeat, and may be slots or
  // constants, but no commit writes one.
  std::vector<BufferId> outputs{};
  std::vector<int64_t> blocks{};  // The sizes of the arena's allocations.
  int64_t unplanned_bytes = 0;    // What the arena would take with a buffer for each value.
  bool has_checks = false;

  std::vector<BufferId> buffer_ids() const { return BufferId::below(buffers.size()); }
  int64_t arena_bytes() const;
  // For each buffer, whether it seldom changes, and never during a launch. A packed copy of those is worth keeping.
  std::vector<bool> find_weights() const;
  // The user's nodes that a kernel computes, such as "fc0, relu1".
  std::string label(const Kernel& kernel) const;
  // The name, dtype and shape of what a buffer holds.
  Slot value_in(const Buffer& buffer) const;
};

// The user's nodes that a kernel computes, forward or backward, each once and in order.
std::vector<Origin> origins_of(const Kernel& kernel, const Graph& graph);

// The kernels in order, then each value's offset, size and lifetime. `bodies` adds each kernel's code.
std::string format_plan(const Plan& plan, bool bodies);

}  // namespace gradc
