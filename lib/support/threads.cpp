#include "support/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <future>
#include <thread>
#include <vector>

namespace gradc {

int available_cores() {
  auto cores = static_cast<long>(std::thread::hardware_concurrency());
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  if (std::FILE* file = std::fopen("/sys/fs/cgroup/cpu.max", "re")) {
    long quota = 0;
    long period = 0;
    if (std::fscanf(file, "%ld %ld", &quota, &period) == 2 && period > 0) {
      cores = std::min(cores, (quota + period - 1) / period);
    }
    std::fclose(file);
  }
  return static_cast<int>(std::max(cores, 1L));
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

}  // namespace gradc
