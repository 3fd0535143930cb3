#include "compiler/passes.h"

#include <algorithm>

namespace gradc::compiler {

void schedule(Plan& plan, const Target& target) {
  // For each buffer, the first wave that may read it, and the first that may overwrite it.
  std::vector<int32_t> readable(plan.buffers.size());
  std::vector<int32_t> writable(plan.buffers.size());
  int32_t after_all = 0;
  int32_t after_work = 0;
  for (Kernel& kernel : plan.kernels) {
    const std::vector<BufferId> reads = buffers_read(kernel);
    const std::vector<BufferId> writes = buffers_written(kernel);
    int32_t wave = kernel.is_commit ? after_work : 0;
    for (const BufferId buffer : reads) wave = std::max(wave, readable[buffer]);
    for (const BufferId buffer : writes) wave = std::max(wave, writable[buffer]);
    kernel.wave = target.overlaps_kernels ? wave : after_all;

    const int32_t next = kernel.wave + 1;
    for (const BufferId buffer : reads) writable[buffer] = std::max(writable[buffer], next);
    for (const BufferId buffer : writes) readable[buffer] = std::max(readable[buffer], next);
    after_all = std::max(after_all, next);
    if (!kernel.is_commit) after_work = after_all;
  }
  std::ranges::stable_sort(plan.kernels, {}, &Kernel::wave);
}

}  // namespace gradc::compiler
