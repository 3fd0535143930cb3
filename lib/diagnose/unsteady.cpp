// Finds the first kernel whose bits change from run to run, or when kernels run one at a time, as a race makes them.
#include "diagnose/searches.h"

#include <algorithm>
#include <map>
#include <string_view>

namespace gradc::diagnose {
namespace {

// Launches the plan's beginnings itself, which is harmless as long as it stops short of the commits.
std::optional<Fault> first_unsteady_kernel(Inspector& inspector, int tries) {
  const Plan& plan = inspector.plan();
  const auto work = static_cast<size_t>(std::ranges::count(plan.kernels, false, &Kernel::is_commit));
  if (work == 0) return std::nullopt;
  const auto digest = [&](BufferId buffer) {
    const Tensor value = inspector.read(buffer);
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(value.bytes().data()), value.bytes().size()});
  };
  std::map<BufferId, std::pair<size_t, size_t>> serial;  // The last kernel to write each, and what it left.
  // A loop goes with all that follows it, which may read its last values where it left them.
  const size_t straight = plan.loops.empty() ? work : plan.loops[0].begin;
  for (size_t kernel = 0; kernel < work; ++kernel) {
    if (kernel <= straight) inspector.launch(kernel, kernel < straight ? kernel + 1 : work);
    for (const BufferId buffer : buffers_written(plan.kernels[kernel])) {
      const bool lasts = kernel < straight || plan.buffers[buffer].last_use >= work;
      if (lasts && plan.buffers[buffer].kind == Buffer::Kind::Arena) serial[buffer] = {kernel, digest(buffer)};
    }
  }
  std::optional<Fault> fault;
  const auto is_steady = [&](size_t end) {
    for (int attempt = 0; attempt < tries; ++attempt) {
      inspector.launch(0, end);
      for (const auto& [buffer, left] : serial) {
        if (left.first >= end || plan.buffers[buffer].last_use < end || digest(buffer) == left.second) continue;
        fault = fault_at(Fault::Kind::Unsteady, plan, plan.buffers[buffer].node, left.first,
                         "is the first whose bits change between runs of the same call");
        return false;
      }
    }
    return true;
  };
  if (is_steady(work)) return std::nullopt;
  for (size_t steady = 0, unsteady = std::min(work, straight + 1); steady + 1 < unsteady;) {
    const size_t middle = (steady + unsteady) / 2;
    (is_steady(middle) ? steady : unsteady) = middle;
  }
  return fault;
}

}  // namespace

Fault find_unsteady(const Trial& trial, size_t call, int tries) {
  std::optional<Fault> fault;
  Runner(trial).run(call, [&](Inspector& inspector, size_t next_kernel) {
    if (next_kernel == 0) fault = first_unsteady_kernel(inspector, tries);
  });
  return fault.value_or(
      Fault{.kind = Fault::Kind::Unsteady, .detail = "the same call gives other bits on another run"});
}

}  // namespace gradc::diagnose
