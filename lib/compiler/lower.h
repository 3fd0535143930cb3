// Writes a set of roots as one kernel, or says why they are not one.
//
// The space comes from the product or the first reduction. From there each root's arguments are followed back to
// memory, with the index carried through every view. Roots share a kernel exactly when each is needed at just the
// position where it is computed.
#pragma once

#include <optional>
#include <vector>

#include "compiler/space.h"
#include "compiler/virtual_buffers.h"
#include "device/target.h"

namespace gradc::compiler {

struct LoweringContext {
  const Graph& graph;
  const Target& target;
  const std::vector<bool>& is_stored;  // What may be loaded: resident nodes, and roots that have a kernel.
  VirtualBuffers& buffers;
};

// A map, row or contraction kernel, with one, two or four groups of axes, that still stores every root.
struct LoopNest {
  Space space;
  Body body{};
  std::vector<Access> operands{};  // A contraction's.
  std::vector<NodeId> nodes{};
  bool may_quantise = false;
  std::optional<SliceUpdate> update{};
};

template <class T>
struct Attempt {
  std::optional<T> result{};
  NodeId blocker = kNoNode;  // A node that stood in the way, and would not if it were stored.
};

// `roots` rise, and hold one contraction or any number of reductions.
Attempt<LoopNest> lower_roots(const LoweringContext& context, const std::vector<NodeId>& roots);
// A map that writes one argument of a Concat or an UpdateSlice into its place, which starts at `start` along the axis.
Attempt<LoopNest> lower_part(const LoweringContext& context, NodeId whole, NodeId part, size_t axis, int64_t start);

// Where `id` is in memory at `index`, if only views lie between.
Attempt<Access> resolve_access(const LoweringContext& context, Space& space, NodeId id, Index index, bool may_guard);

// `results` are the Result nodes of `id` that anything uses. The kernel writes them too.
Attempt<Kernel> lower_whole(const LoweringContext& context, NodeId id, const std::vector<NodeId>& results);

// The marker for a Loop or a LoopEnd of an arranged graph. Its nodes are that one and those that it gives.
Kernel lower_marker(const LoweringContext& context, NodeId id, LoopId loop);

// Turns a loop nest into a kernel, once it is known which of its roots another kernel needs: drops the other stores and
// the code behind them, and merges axes that every access crosses evenly.
Kernel finish_kernel(LoopNest nest, const VirtualBuffers& buffers, const std::vector<bool>& is_loaded);

}  // namespace gradc::compiler
