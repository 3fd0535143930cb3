// The order of dispatches, and where the barriers go.
#include "backends/vulkan/executable.h"

#include <algorithm>
#include <map>

namespace gradc::vulkan {
namespace {

using Step = Executable::Step;

std::vector<Batch> phases_of(const Executable& executable, size_t first, size_t end) {
  std::vector<Batch> phases;
  for (size_t kernel = first; kernel < end; ++kernel) {
    for (const Step& step : executable.steps_of(kernel)) {
      phases.resize(std::max<size_t>(phases.size(), step.phase + 1));
      phases[step.phase].push_back(step);
    }
  }
  return phases;
}

// Whether any byte is in the arguments of both `batch` and one of `others`.
bool shares_memory(const Batch& batch, const std::vector<Batch>& others) {
  // Buffers in use at one time are the same or apart, so the last to start before a range ends is the one to test.
  std::map<uint64_t, uint64_t> ends;
  for (const Step& step : batch) {
    for (const Executable::Range& range : step.ranges) ends[range.start] = std::max(ends[range.start], range.end);
  }
  const auto overlaps = [&](const Executable::Range& range) {
    const auto after = ends.lower_bound(range.end);
    return after != ends.begin() && std::prev(after)->second > range.start;
  };
  return std::any_of(others.begin(), others.end(), [&](const Batch& other) {
    return std::any_of(other.begin(), other.end(),
                       [&](const Step& step) { return std::any_of(step.ranges.begin(), step.ranges.end(), overlaps); });
  });
}

}  // namespace

std::vector<Batch> batches_of(const Plan& plan, const Executable& executable, size_t first, size_t end,
                              bool every_kernel_waits) {
  std::vector<Batch> batches;
  bool ends_in_later_phase = false;
  for (size_t next = first; first < end; first = next) {
    do ++next;
    while (next < end && !every_kernel_waits && plan.kernels[next].wave == plan.kernels[first].wave);
    std::vector<Batch> phases = phases_of(executable, first, next);
    if (ends_in_later_phase && !shares_memory(batches.back(), phases)) {
      phases[0].insert(phases[0].end(), batches.back().begin(), batches.back().end());
      batches.pop_back();
    }
    ends_in_later_phase = phases.size() > 1 && !every_kernel_waits;
    std::move(phases.begin(), phases.end(), std::back_inserter(batches));
  }
  // The longest workgroups start first, and short ones fill in around them.
  for (Batch& batch : batches) {
    std::stable_sort(batch.begin(), batch.end(),
                     [](const Step& a, const Step& b) { return a.operations / a.groups > b.operations / b.groups; });
  }
  return batches;
}

}  // namespace gradc::vulkan
