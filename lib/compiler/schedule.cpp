#include "compiler/passes.h"

#include <algorithm>

namespace gradc::compiler {
namespace {

void find_loops(Plan& plan) {
  LoopId open;
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    if (const auto* begin = std::get_if<LoopBegin>(&plan.kernels[i].work)) {
      plan.loops.push_back({i, i, std::exchange(open, begin->loop)});
    } else if (plan.kernels[i].is_loop_marker()) {
      plan.loops[open].end = i;
      open = plan.loops[open].around;
    }
  }
}

}  // namespace

void schedule(Plan& plan, const Target& target) {
  // For each buffer, the first wave that may read it, and the first that may overwrite it.
  std::vector<int32_t> readable(plan.buffers.size());
  std::vector<int32_t> writable(plan.buffers.size());
  int32_t after_all = 0;
  int32_t after_work = 0;
  int32_t after_marker = 0;
  for (Kernel& kernel : plan.kernels) {
    const std::vector<BufferId> reads = buffers_read(kernel);
    const std::vector<BufferId> writes = buffers_written(kernel);
    int32_t wave = kernel.is_commit ? after_work : after_marker;
    for (const BufferId buffer : reads) wave = std::max(wave, readable[buffer]);
    for (const BufferId buffer : writes) wave = std::max(wave, writable[buffer]);
    kernel.wave = target.overlaps_kernels && !kernel.is_loop_marker() ? wave : after_all;

    const int32_t next = kernel.wave + 1;
    for (const BufferId buffer : reads) writable[buffer] = std::max(writable[buffer], next);
    for (const BufferId buffer : writes) readable[buffer] = std::max(readable[buffer], next);
    after_all = std::max(after_all, next);
    if (!kernel.is_commit) after_work = after_all;
    if (kernel.is_loop_marker()) after_marker = after_all;
  }
  std::ranges::stable_sort(plan.kernels, {}, &Kernel::wave);
  find_loops(plan);
}

}  // namespace gradc::compiler
