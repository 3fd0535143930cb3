// The third IR: kernels in order, and where each value lives.
#pragma once

#include <string>
#include <vector>

#include "device/kernel.h"
#include "graph/graph.h"

namespace gradc {

// Every buffer starts at a multiple of this many bytes, whatever the target.
constexpr int64_t kLeastAlignment = 16;

// Where a value lies inside another buffer: a row of a sequence or a stack, or one of the two places between which a
// carried value alternates. After its loop, it stays where one more pass would have it.
struct Placement {
  BufferId whole{};
  LoopId loop{};  // None for one that does not move.
  int64_t first = 0;
  int64_t stride = 0;
  int64_t period = 1;
  int64_t lead = 0;

  int64_t offset_in(int64_t pass) const { return first + (pass + lead) % period * stride; }
};

struct Buffer {
  enum class Kind : uint8_t {
    Arena,
    Slot,      // The program's slot number `index`.
    Constant,  // The value of `node`, a prim::Constant.
    Part,      // Of another buffer, as `placement` says.
  };

  Kind kind = Kind::Arena;
  NodeId node = kNoNode;  // Whose value it holds, contiguously. None for a slot that is only written.
  int64_t bytes = 0;      // 0 only for an empty output, which no kernel touches.
  size_t index = 0;       // The slot, or the arena's block.
  int64_t offset = 0;     // Into that block.
  // The kernels from its first write to its last read. An output lives to the end: one past the last kernel.
  size_t first_use = 0;
  // Both are stretched over any loop that the value must outlast.
  size_t last_use = 0;
  Placement placement{};
};

std::string_view name_of(Buffer::Kind kind);

struct PlanLoop {
  size_t begin = 0;  // Its two markers among the kernels.
  size_t end = 0;
  LoopId around{};
};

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
  std::vector<PlanLoop> loops{};  // In the order in which they begin.

  const LoopBegin& begin_of(LoopId loop) const { return std::get<LoopBegin>(kernels[loops[loop].begin].work); }
  const LoopEnd& end_of(LoopId loop) const { return std::get<LoopEnd>(kernels[loops[loop].end].work); }
  // The buffer that has memory of its own, and holds this one or is it.
  BufferId whole_of(BufferId buffer) const;
  // Into that buffer, in bytes. `passes` has the number of passes that each loop has made.
  int64_t offset_of(BufferId buffer, std::span<const int64_t> passes) const;
  std::vector<BufferId> buffer_ids() const { return BufferId::below(buffers.size()); }
  int64_t arena_bytes() const;
  // From `first` up to `end`. One in a loop counts once, and a marker does not count.
  int64_t count_kernels(size_t first, size_t end) const;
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
