#include "compiler/passes.h"

#include <algorithm>
#include <map>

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

double multiply_adds(const ContractionKernel& product) {
  double count = 1;
  for (const int64_t extent : product.space) count *= static_cast<double>(extent);
  return count;
}

void count_other_multiply_adds(Plan& plan) {
  std::map<int32_t, double> of_waves;
  for (const Kernel& kernel : plan.kernels) {
    if (const auto* product = std::get_if<ContractionKernel>(&kernel.work))
      of_waves[kernel.wave] += multiply_adds(*product);
  }
  for (Kernel& kernel : plan.kernels) {
    if (auto* product = std::get_if<ContractionKernel>(&kernel.work))
      product->other_multiply_adds = of_waves[kernel.wave] - multiply_adds(*product);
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
  if (target.overlaps_kernels) count_other_multiply_adds(plan);
}

}  // namespace gradc::compiler
