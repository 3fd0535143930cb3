// Threads for work that is done once. A replay uses the CPU back end's pool, which never starts one.
#pragma once

#include <cstdint>
#include <functional>
#include <future>

namespace gradc {

// The cores that this process may use, by its affinity and its control group's quota.
int available_cores();

// Calls `work` for each number in [0, count), on up to `most_threads` threads and no more than there are cores. The
// caller's is one of them, and does all if no other can start. What `work` throws is thrown here.
void in_parallel(int64_t count, int64_t most_threads, const std::function<void(int64_t)>& work);

// Calls `work(first, end)` on ranges that cover [0, count), on several threads if count * cost is worth them and other
// work has left cores idle. A cost of 1 is that of a scalar function.
void for_ranges(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& work);

// Work that goes on beside its owner, if its cost is worth a thread. Otherwise it is done in `wait`, or never.
// The destructor waits for a thread that has started.
class Job {
 public:
  Job(int64_t cost, std::function<void()> work);

  void wait();  // Once. What the work threw is thrown here.

 private:
  std::future<void> done_;
};

}  // namespace gradc
