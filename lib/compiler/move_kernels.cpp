#include "compiler/move_kernels.h"

#include <algorithm>
#include <unordered_map>

namespace gradc::compiler {
namespace {

// Who needs each kernel's result.
class Readers {
 public:
  Readers(const FusedKernels& fused, const Program& program)
      : fused_(fused), graph_(program.graph), is_result_(graph_.size()) {
    for (const NodeId result : results_of(program)) is_result_[behind_reshapes(graph_, result)] = true;
    for (size_t i = 0; const Kernel& kernel : fused.kernels) {
      for (const BufferId buffer : buffers_read(kernel)) readers_[buffer].push_back(i);
      stretches_.push_back((i++ == 0 ? 0 : stretches_.back()) + (kernel.is_loop_marker() ? 1 : 0));
    }
  }

  // None unless the kernel alone writes just one value, which only these read, with no edge of a loop between.
  std::vector<size_t> of(size_t kernel) {
    const std::vector<BufferId> written = buffers_written(fused_.kernels[kernel]);
    if (written.size() != 1) return {};
    const NodeId id = fused_.buffers.node_in(written[0]);
    const std::vector<size_t>& readers = readers_[written[0]];
    const auto is_near = [&](size_t reader) { return stretches_[reader] == stretches_[kernel]; };
    if (is_result_[id] || graph_[id].is<prim::Concat>() || !std::ranges::all_of(readers, is_near)) return {};
    return readers;
  }

 private:
  const FusedKernels& fused_;
  const Graph& graph_;
  std::vector<bool> is_result_;
  std::unordered_map<BufferId, std::vector<size_t>> readers_;
  std::vector<size_t> stretches_;
};

}  // namespace

void move_into_readers(FusedKernels& fused, const Program& program, const MoveKernel& move) {
  Readers readers(fused, program);
  std::vector<Kernel> kept;
  for (size_t i = 0; i < fused.kernels.size(); ++i) {
    const std::vector<size_t> own = readers.of(i);
    if (own.empty() || !move(fused.kernels[i], own)) kept.push_back(std::move(fused.kernels[i]));
  }
  fused.kernels = std::move(kept);
}

std::vector<NodeId> nodes_of_both(const Kernel& first, const Kernel& second) {
  std::vector<NodeId> nodes;
  std::ranges::set_union(first.nodes, second.nodes, std::back_inserter(nodes));
  return nodes;
}

}  // namespace gradc::compiler
