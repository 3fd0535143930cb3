#include <algorithm>
#include <array>

#include "backends/vulkan/codegen/shader_writer.h"

namespace gradc::vulkan {

// shaders/top.comp explains the rounds.
void lower(const TopKernel& kernel, Lowering& lowering) {
  constexpr int kThreads = 128;
  constexpr int64_t kFirstWays = 32;
  constexpr int64_t kLaterWays = 8;
  const int64_t lines = kernel.outer * kernel.inner;
  const auto entries = [&](int64_t run) { return lines * ceil_div(kernel.length, run) * std::min(run, kernel.count); };

  // Rounds take turns with two sets of lists.
  std::array<std::optional<BufferId>, 2> ranks;
  std::array<std::optional<BufferId>, 2> positions;
  int64_t most_entries = 0;
  for (int64_t run = kFirstWays; run < kernel.length; run *= kLaterWays)
    most_entries = std::max(most_entries, entries(run));

  for (int64_t run = 1;;) {
    const int64_t ways = std::min(run == 1 ? kFirstWays : kLaterWays, ceil_div(kernel.length, run));
    const bool is_last = run * ways >= kernel.length;
    if (!is_last && !ranks[1]) {
      ranks[1] = lowering.add_scratch(8 * most_entries);
      positions[1] = lowering.add_scratch(8 * most_entries);
    }
    ShaderWriter shader(lowering, kThreads);
    shader.reach(16 * lines * kernel.length);
    shader.dispatch(TopParameters{.lines = lines,
                                  .length = kernel.length,
                                  .inner = kernel.inner,
                                  .count = kernel.count,
                                  .run = run,
                                  .ways = ways,
                                  .is_largest = kernel.largest,
                                  .is_float = is_float(kernel.dtype),
                                  .is_wide = size_of(kernel.dtype) == 8,
                                  .input = shader.buffer(ranks[0].value_or(kernel.input)),
                                  .output = shader.buffer(is_last ? kernel.output : *positions[1]),
                                  .positions = shader.buffer(positions[0]),
                                  .merged_ranks = shader.buffer(is_last ? std::nullopt : ranks[1])},
                    ceil_div(entries(run), kThreads), 1024 * static_cast<double>(entries(run)));
    if (is_last) return;
    lowering.barrier();
    std::swap(ranks[0], ranks[1]);
    std::swap(positions[0], positions[1]);
    run *= ways;
  }
}

}  // namespace gradc::vulkan
