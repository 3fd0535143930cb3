#include "support/in_parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "support/cores.h"

namespace gradc {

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
