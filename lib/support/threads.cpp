#include "support/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "support/cpu_quota.h"

namespace gradc {
namespace {

constexpr int64_t kWorkPerThread = 1 << 17;  // Several times what it costs to start one.

// The threads that were started here and are at work, less those that wait for them.
std::atomic<int64_t> extra_threads = 0;

class CountedThreads {
 public:
  explicit CountedThreads(int64_t change) : change_(change) { extra_threads += change; }
  CountedThreads(const CountedThreads&) = delete;
  CountedThreads& operator=(const CountedThreads&) = delete;
  ~CountedThreads() { extra_threads -= change_; }

 private:
  int64_t change_;
};

// If no thread can start, the work is left for whoever waits.
std::future<void> start_thread(std::function<void()> work) {
  return std::async(std::launch::async | std::launch::deferred, [work = std::move(work)] {
    const CountedThreads working(1);
    work();
  });
}

void wait_for(std::future<void>& thread) {
  const CountedThreads waiting(-1);
  thread.get();
}

}  // namespace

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
  while (std::ssize(others) + 1 < std::min({count, most_threads, cores})) others.push_back(start_thread(drain));
  drain();
  for (std::future<void>& other : others) wait_for(other);
}

void for_ranges(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& work) {
  constexpr int64_t kRangesPerThread = 4;  // So that a slow core does not hold up the rest.
  static const int64_t cores = available_cores();
  const auto idle_cores = static_cast<double>(cores - extra_threads);
  const double worth = static_cast<double>(count) * static_cast<double>(cost) / kWorkPerThread;
  const int64_t threads = std::min(static_cast<int64_t>(std::min(worth, idle_cores)), count);
  if (threads <= 1) return work(0, count);

  const int64_t ranges = std::min(threads * kRangesPerThread, count);
  in_parallel(ranges, threads, [&](int64_t i) { work(count * i / ranges, count * (i + 1) / ranges); });
}

Job::Job(int64_t cost, std::function<void()> work)
    : done_(cost >= kWorkPerThread ? start_thread(std::move(work))
                                   : std::async(std::launch::deferred, std::move(work))) {}

void Job::wait() {
  if (done_.wait_for(std::chrono::seconds(0)) == std::future_status::deferred) return done_.get();
  wait_for(done_);
}

}  // namespace gradc
