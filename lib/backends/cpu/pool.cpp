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
uint32_t await_change(const std::atomic<uint32_t>& value, uint32_t old) {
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

Pool::Pool(int threads) : seats_(threads) { reserve_scratch(0); }

Pool::~Pool() {
  stopping_ = true;
  for (Seat& seat : seats_) {
    ++seat.calls;
    seat.calls.notify_one();
  }
  for (std::thread& worker : workers_) worker.join();
}

int64_t Pool::tasks_for(double cycles) const {
  const auto worthwhile = static_cast<int64_t>(std::min(cycles / kSmallestTaskCycles, 1e9));
  if (threads() == 1 || worthwhile <= 1) return 1;
  if (worthwhile <= threads()) return worthwhile;
  return std::min(worthwhile / threads(), kTasksPerThread) * threads();
}

void Pool::reserve_scratch(int64_t bytes) {
  for (Seat& seat : seats_) {
    if (!seat.scratch || seat.scratch->size() < bytes) seat.scratch = std::make_unique<Memory>(bytes);
  }
}

void Pool::run_job(const Job& job) {
  const auto seats = static_cast<int>(std::min<int64_t>(job.tasks, threads()));
  if (seats <= 1) return job.call(job.work, 0, job.count, seats_[0].scratch->data());
  start_workers(seats);
  job_ = job;
  callers_core_.store(sched_getcpu(), std::memory_order_relaxed);
  seats_in_job_.store(seats, std::memory_order_relaxed);
  unfinished_.store(static_cast<uint32_t>(job.tasks), std::memory_order_relaxed);
  for (int seat = seats - 1; seat >= 0; --seat) {
    const uint64_t first = job.tasks * seat / seats;
    const uint64_t end = job.tasks * (seat + 1) / seats;
    seats_[seat].tasks.store(end << 32 | first, std::memory_order_release);
    seats_[seat].calls.store(seats_[seat].calls.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }
  for (int seat = 1; seat < seats; ++seat) seats_[seat].calls.notify_one();
  take_tasks(0);
  for (uint32_t left = unfinished_.load(); left != 0;) left = await_change(unfinished_, left);
}

void Pool::start_workers(int seats) {
  try {
    for (auto seat = static_cast<int>(workers_.size()) + 1; seat < seats; ++seat) {
      workers_.emplace_back([this, seat] { serve(seat); });
    }
  } catch (const std::system_error&) {
    return;  // The system allows no more threads. The others steal the tasks of the empty seats.
  }
}

void Pool::serve(int seat) {
  Clock::time_point next_move;
  for (uint32_t calls = 0;;) {
    calls = await_change(seats_[seat].calls, calls);
    if (stopping_) return;
    if (const int core = sched_getcpu();
        core >= 0 && core == callers_core_.load(std::memory_order_relaxed) && Clock::now() >= next_move) {
      next_move = Clock::now() + kTimeBetweenMoves;
      leave_core(core);
    }
    take_tasks(seat);
  }
}

// A job cannot end while a thread holds one of its tasks, so all that one call claims belongs to one job.
void Pool::take_tasks(int seat) {
  const int seats = seats_in_job_.load(std::memory_order_relaxed);
  uint32_t done = 0;
  for (int distance = 0; distance < seats; ++distance) {
    const int owner = (seat + distance) % seats;
    while (const auto task = claim(seats_[owner].tasks, owner == seat)) {
      job_.call(job_.work, job_.count * *task / job_.tasks, job_.count * (*task + 1) / job_.tasks,
                seats_[seat].scratch->data());
      ++done;
    }
  }
  // On x86 this locked instruction also flushes any streaming stores.
  if (done != 0 && unfinished_.fetch_sub(done) == done) unfinished_.notify_one();
}

}  // namespace gradc::cpu
