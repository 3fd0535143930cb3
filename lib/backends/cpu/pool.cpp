#include "backends/cpu/pool.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <system_error>

namespace gradc::cpu {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kSmallestTaskCycles = 6000;  // Several times what it costs to hand a task and its data to a core.
constexpr int64_t kTasksPerThread = 8;        // Enough for stealing to even out cores of unequal speed.
constexpr auto kSpinTime = std::chrono::microseconds(200);  // Outlasts the gap between two kernels, or two replays.

constexpr auto kTimeBetweenMoves = std::chrono::milliseconds(5);

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spins until `value` changes, offering the core to any thread that waits for it, and then sleeps.
uint32_t spin_then_sleep(const std::atomic<uint32_t>& value, uint32_t old) {
  const auto deadline = Clock::now() + kSpinTime;
  while (true) {
    for (int spin = 0; spin < 256; ++spin) {
      if (const uint32_t now = value.load(std::memory_order_acquire); now != old) return now;
      relax();
    }
    if (Clock::now() < deadline) {
      std::this_thread::yield();
    } else {
      value.wait(old);
    }
  }
}

// A system may wake a worker on the caller's core although another is idle, and leave it there for many milliseconds.
void leave_core(int core) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

// An owner takes from the front of its range and a thief from the back.
std::optional<int64_t> claim(std::atomic<uint64_t>& tasks, bool is_owner) {
  uint64_t range = tasks.load(std::memory_order_relaxed);
  while (true) {
    const auto first = static_cast<uint32_t>(range);
    const auto end = static_cast<uint32_t>(range >> 32);
    if (first == end) return std::nullopt;
    const uint64_t rest = is_owner ? range + 1 : range - (uint64_t{1} << 32);
    if (tasks.compare_exchange_weak(range, rest, std::memory_order_acquire)) return is_owner ? first : end - 1;
  }
}

}  // namespace

Pool::Pool(int threads) : workers_(threads) { reserve_scratch(0); }

Pool::~Pool() {
  stopping_ = true;
  for (Worker& worker : workers_) {
    ++worker.calls;
    worker.calls.notify_one();
  }
  for (std::thread& thread : started_) thread.join();
}

int64_t Pool::tasks_for(double cycles) const {
  const auto worthwhile = static_cast<int64_t>(std::min(cycles / kSmallestTaskCycles, 1e9));
  if (threads() == 1 || worthwhile <= 1) return 1;
  if (worthwhile <= threads()) return worthwhile;
  return std::min(worthwhile / threads(), kTasksPerThread) * threads();
}

void Pool::reserve_scratch(int64_t bytes) {
  for (Worker& worker : workers_) {
    if (!worker.scratch || worker.scratch->size() < bytes) worker.scratch = std::make_unique<Memory>(bytes);
  }
}

void Pool::run_job(const Job& job) {
  const auto workers = static_cast<int>(std::min<int64_t>(job.tasks, threads()));
  if (workers <= 1) return job.call(job.work, 0, job.count, workers_[0].scratch->data());
  start_workers(workers);
  job_ = job;
  callers_core_.store(sched_getcpu(), std::memory_order_relaxed);
  workers_in_job_.store(workers, std::memory_order_relaxed);
  unfinished_.store(static_cast<uint32_t>(job.tasks), std::memory_order_relaxed);
  for (int worker = workers - 1; worker >= 0; --worker) {
    const uint64_t first = job.tasks * worker / workers;
    const uint64_t end = job.tasks * (worker + 1) / workers;
    const std::span<const std::byte> wanted = upcoming.empty() ? std::span<const std::byte>() : upcoming[worker];
    workers_[worker].wanted.store(wanted.data(), std::memory_order_relaxed);
    workers_[worker].wanted_bytes.store(wanted.size(), std::memory_order_relaxed);
    workers_[worker].tasks.store(end << 32 | first, std::memory_order_release);
    workers_[worker].calls.store(workers_[worker].calls.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }
  for (int worker = 1; worker < workers; ++worker) workers_[worker].calls.notify_one();
  take_tasks(0);
  for (uint32_t left = unfinished_.load(); left != 0;) left = await_change(0, unfinished_, left);
}

// Main memory would be idle meanwhile, and the next product may well be limited by it.
uint32_t Pool::await_change(int worker, const std::atomic<uint32_t>& value, uint32_t old) const {
  constexpr size_t kMostFetched = 512 << 10;  // It should stay in the second-level cache.
  const std::byte* wanted = workers_[worker].wanted.load(std::memory_order_relaxed);
  const size_t bytes = std::min(workers_[worker].wanted_bytes.load(std::memory_order_relaxed), kMostFetched);
  for (size_t done = 0; wanted != nullptr && done < bytes && value.load(std::memory_order_relaxed) == old;
       done += kCacheLine)
    __builtin_prefetch(wanted + done, 0, 2);
  return spin_then_sleep(value, old);
}

void Pool::start_workers(int workers) {
  try {
    for (auto worker = static_cast<int>(started_.size()) + 1; worker < workers; ++worker) {
      started_.emplace_back([this, worker] { serve(worker); });
    }
  } catch (const std::system_error&) {
    return;  // The system allows no more threads. The others steal the tasks of those that did not start.
  }
}

void Pool::serve(int worker) {
  Clock::time_point next_move;
  for (uint32_t calls = 0;;) {
    calls = await_change(worker, workers_[worker].calls, calls);
    if (stopping_) return;
    if (const int core = sched_getcpu();
        core >= 0 && core == callers_core_.load(std::memory_order_relaxed) && Clock::now() >= next_move) {
      next_move = Clock::now() + kTimeBetweenMoves;
      leave_core(core);
    }
    take_tasks(worker);
  }
}

// A job cannot end while a thread holds one of its tasks, so all that one call claims belongs to one job.
void Pool::take_tasks(int worker) {
  const int workers = workers_in_job_.load(std::memory_order_relaxed);
  uint32_t done = 0;
  for (int distance = 0; distance < workers; ++distance) {
    const int owner = (worker + distance) % workers;
    while (const auto task = claim(workers_[owner].tasks, owner == worker)) {
      job_.call(job_.work, job_.count * *task / job_.tasks, job_.count * (*task + 1) / job_.tasks,
                workers_[worker].scratch->data());
      ++done;
    }
  }
  // On x86 this locked instruction also flushes any streaming stores.
  if (done != 0 && unfinished_.fetch_sub(done) == done) unfinished_.notify_one();
}

}  // namespace gradc::cpu
