#include "support/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "support/cpu_quota.h"

namespace gradc {

int available_cores() {
  auto cores = static_cast<int>(std::thread::hardware_concurrency());
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  static const std::optional<int> quota = cpu_quota();
  return std::max(std::min(cores, quota.value_or(cores)), 1);
}

void in_parallel(int64_t count, int64_t most_threads, const std::function<void(int64_t)>& work) {
  static const int64_t cores = available_cores();
  std::atomic<int64_t> next = 0;
  const auto drain = [&] {
    for (int64_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> others;
  while (std::ssize(others) + 1 < std::min({count, most_threads, cores})) {
    others.push_back(std::async(std::launch::async | std::launch::deferred, drain));
  }
  drain();
  for (std::future<void>& other : others) other.get();
}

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

}  // namespace gradc
