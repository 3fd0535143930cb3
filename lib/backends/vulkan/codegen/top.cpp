#include <algorithm>
#include <array>

#include "backends/vulkan/codegen/bitonic.h"

namespace gradc::vulkan {

// shaders/top.comp explains the rounds.
void lower(const TopKernel& kernel, Lowering& lowering) {
  constexpr int kThreads = 128;
  constexpr int64_t kLongestRanked = 32;  // Such lines are too short for a workgroup each.
  constexpr int64_t kLaterWays = 4;  // An entry searches each other run, so more would cost more than a further round.
  const bool is_wide = size_of(kernel.dtype) == 8;
  const bool starts_bitonic = kernel.length > kLongestRanked;
  const BitonicSort bitonic(kernel.length, is_wide ? 16 : 8, lowering.device);
  const int64_t first_ways = starts_bitonic ? bitonic.ways : kernel.length;
  const int64_t lines = kernel.outer * kernel.inner;
  const auto entries = [&](int64_t run) { return lines * ceil_div(kernel.length, run) * std::min(run, kernel.count); };

  // Rounds take turns with two sets of lists.
  std::array<std::optional<BufferId>, 2> ranks;
  std::array<std::optional<BufferId>, 2> positions;
  int64_t most_entries = 0;
  for (int64_t run = first_ways; run < kernel.length; run *= kLaterWays)
    most_entries = std::max(most_entries, entries(run));

  for (int64_t run = 1;;) {
    const int64_t ways = run == 1 ? first_ways : std::min(kLaterWays, ceil_div(kernel.length, run));
    const bool is_bitonic = run == 1 && starts_bitonic;
    const bool is_last = run * ways >= kernel.length;
    if (!is_last && !ranks[1]) {
      ranks[1] = lowering.add_scratch(8 * most_entries);
      positions[1] = lowering.add_scratch(8 * most_entries);
    }
    ShaderWriter shader(lowering, is_bitonic ? bitonic.threads : kThreads);
    shader.reach(16 * lines * kernel.length);
    shader.dispatch(TopParameters{.lines = lines,
                                  .length = kernel.length,
                                  .inner = kernel.inner,
                                  .count = kernel.count,
                                  .run = run,
                                  .ways = ways,
                                  .is_bitonic = is_bitonic,
                                  .held = bitonic.held,
                                  .sorted = std::min(power_of_two_above(kernel.count), ways),
                                  .is_largest = kernel.largest,
                                  .is_float = is_float(kernel.dtype),
                                  .is_wide = is_wide,
                                  .input = shader.buffer(ranks[0].value_or(kernel.input)),
                                  .output = shader.buffer(is_last ? kernel.output : *positions[1]),
                                  .positions = shader.buffer(positions[0]),
                                  .merged_ranks = shader.buffer(is_last ? std::nullopt : ranks[1])},
                    is_bitonic ? lines * ceil_div(kernel.length, ways) : ceil_div(entries(run), kThreads),
                    1024 * static_cast<double>(entries(run)));
    if (is_last) return;
    lowering.barrier();
    std::swap(ranks[0], ranks[1]);
    std::swap(positions[0], positions[1]);
    run *= ways;
  }
}

}  // namespace gradc::vulkan
