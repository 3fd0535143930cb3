#include "backends/reference/parallel.h"

#include <algorithm>

#include "support/threads.h"

namespace gradc::reference {

void for_ranges(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& work) {
  constexpr double kWorkPerThread = 1 << 17;  // Several times what it costs to start one.
  constexpr int64_t kRangesPerThread = 4;     // So that a slow core does not hold up the rest.
  static const double cores = available_cores();
  const double worth = static_cast<double>(count) * static_cast<double>(cost) / kWorkPerThread;
  const int64_t threads = std::min(static_cast<int64_t>(std::min(worth, cores)), count);
  if (threads <= 1) return work(0, count);

  const int64_t ranges = std::min(threads * kRangesPerThread, count);
  in_parallel(ranges, threads, [&](int64_t i) { work(count * i / ranges, count * (i + 1) / ranges); });
}

}  // namespace gradc::reference
