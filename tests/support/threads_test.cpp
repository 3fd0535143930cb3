#include "support/threads.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <list>
#include <stdexcept>
#include <thread>
#include <vector>

namespace gradc {
namespace {

constexpr int64_t kCostly = int64_t{1} << 30;

TEST_CASE("a costly job has a thread of its own, and a cheap one is done by whoever waits") {
  for (const int64_t cost : {int64_t{1}, kCostly}) {
    std::thread::id worker;
    Job job(cost, [&] { worker = std::this_thread::get_id(); });
    job.wait();
    CHECK(worker != std::thread::id());
    CHECK((worker == std::this_thread::get_id()) == (cost == 1));

    Job failing(cost, [] { throw std::length_error("too long"); });
    CHECK_THROWS_AS(failing.wait(), std::length_error);
  }
}

TEST_CASE("ranges cover each index once, though other jobs have taken the cores") {
  std::vector<std::vector<int>> visits(2 * available_cores() + 1, std::vector<int>(1000));
  std::list<Job> jobs;
  for (std::vector<int>& counts : visits) {
    jobs.emplace_back(kCostly, [&counts] {
      for_ranges(std::ssize(counts), kCostly, [&](int64_t first, int64_t end) {
        for (int64_t i = first; i < end; ++i) ++counts[i];
      });
    });
  }
  for (Job& job : jobs) job.wait();
  for (const std::vector<int>& counts : visits) CHECK(std::ranges::count(counts, 1) == 1000);
}

}  // namespace
}  // namespace gradc
