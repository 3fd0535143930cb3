// A persistent pool of threads, of which the caller is one.
//
// Each thread gets an equal range of a job's tasks, so that it meets the same data in kernel after kernel, and steals
// from the others when it runs out. A job waits only for tasks that have begun, never for a thread, so a worker that
// the system has not scheduled costs nothing. Workers start with the first job that needs them.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "backends/cpu/memory.h"

namespace gradc::cpu {

class Pool {
 public:
  explicit Pool(int threads);
  ~Pool();

  int threads() const { return static_cast<int>(workers_.size()); }
  // How many tasks to cut work of about this many cycles into: 1 unless a second thread would pay.
  int64_t tasks_for(double cycles) const;
  // Makes each thread's scratch at least this large. Not to be called during a job.
  void reserve_scratch(int64_t bytes);

  // Calls `work(first, end, scratch)` on `tasks` ranges that cover [0, count), and returns when all are done.
  // `work` must not throw.
  template <class Work>
  void run(int64_t count, int64_t tasks, const Work& work) {
    run_job({count, tasks < count ? tasks : count, &work,
             [](const void* erased, int64_t first, int64_t end, std::byte* scratch) {
               (*static_cast<const Work*>(erased))(first, end, scratch);
             }});
  }

  // Empty, or one range for each thread, which it prefetches while it waits after a job.
  std::span<const std::span<const std::byte>> upcoming;

 private:
  struct Job {
    int64_t count;
    int64_t tasks;
    const void* work;
    void (*call)(const void* work, int64_t first, int64_t end, std::byte* scratch);
  };

  struct Worker {
    // The first task that nobody has claimed in the low half, and the end in the high half.
    alignas(kCacheLine) std::atomic<uint64_t> tasks = 0;
    std::atomic<uint32_t> calls = 0;  // Goes up for each job that this worker has a share of.
    // A hint, so no harm comes of reading these from different jobs.
    std::atomic<const std::byte*> wanted = nullptr;
    std::atomic<size_t> wanted_bytes = 0;
    alignas(kCacheLine) std::unique_ptr<Memory> scratch;
  };

  void run_job(const Job& job);
  void start_workers(int workers);
  void serve(int worker);
  void take_tasks(int worker);
  uint32_t await_change(int worker, const std::atomic<uint32_t>& value, uint32_t old) const;

  alignas(kCacheLine) std::vector<Worker> workers_;
  std::vector<std::thread> started_;  // The threads of the workers after the first, which is the caller.
  std::atomic<bool> stopping_ = false;
  alignas(kCacheLine) Job job_{};  // Read only by a thread that holds one of its tasks.
  std::atomic<int> workers_in_job_ = 0;
  std::atomic<int> callers_core_ = -1;
  alignas(kCacheLine) std::atomic<uint32_t> unfinished_ = 0;
};

}  // namespace gradc::cpu
