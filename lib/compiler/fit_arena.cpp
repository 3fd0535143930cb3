// Tries ever lower limits on the bytes that are live, until the arena that results is within the budget.
//
// The limits do not depend on the budget. So there is a smallest arena, a refusal can name it, and asking for that or
// for anything more succeeds.
#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "compiler/passes.h"
#include "compiler/tasks.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::compiler {
namespace {

constexpr double kLimitRatio = 0.95;
// A limit this far below the lowest peak is one that nothing more can be done about.
constexpr double kLowestShareOfPeak = 0.7;

int64_t share_of(int64_t bytes, double share) { return static_cast<int64_t>(static_cast<double>(bytes) * share); }

class ArenaSearch {
 public:
  ArenaSearch(const Target& target, int64_t budget, int64_t usual) : target_(target), budget_(budget), least_(usual) {
    target_.overlaps_kernels = false;  // Or a kernel that runs again would be in the wave of its first run.
  }

  int64_t least() const { return least_; }

  // A scheduled plan that fits, if there is one.
  std::optional<Plan> try_limits(const Plan& plan) {
    const TaskGraph graph = find_tasks(plan, target_.alignment);
    const Runs order = order_tasks(graph);
    // Placing takes longer than finding the peak, so hopeless runs are placed only to find the least.
    std::vector<std::pair<int64_t, int64_t>> hopeless;  // Peaks, and their limits.
    int64_t lowest_peak = peak_bytes(graph, order);
    for (int64_t limit = lowest_peak; limit >= share_of(lowest_peak, kLowestShareOfPeak);
         limit = share_of(limit, kLimitRatio) - 1) {
      const Runs runs = repeat_tasks(graph, order, limit);
      const int64_t peak = peak_bytes(graph, runs);
      lowest_peak = std::min(lowest_peak, peak);
      if (peak > budget_) {
        hopeless.emplace_back(peak, limit);
      } else if (Plan placed = place(plan_runs(plan, graph, runs)); placed.arena_bytes() <= budget_) {
        return placed;
      }
    }
    std::ranges::sort(hopeless);
    for (const auto& [peak, limit] : hopeless) {
      if (peak < least_) place(plan_runs(plan, graph, repeat_tasks(graph, order, limit)));
    }
    return std::nullopt;
  }

 private:
  Plan place(Plan plan) {
    schedule(plan, target_);
    plan_memory(plan, target_, true, false);
    least_ = std::min(least_, plan.arena_bytes());
    return plan;
  }

  Target target_;
  int64_t budget_;
  int64_t least_;
};

// How a back end tiles a product decides the order of its sums.
FusedKernels tiled_as_in(const Plan& usual, FusedKernels fused) {
  std::map<std::vector<NodeId>, double> others;
  for (const Kernel& kernel : usual.kernels) {
    if (const auto* product = std::get_if<ContractionKernel>(&kernel.work))
      others[kernel.nodes] = product->other_multiply_adds;
  }
  for (Kernel& kernel : fused.kernels) {
    if (auto* product = std::get_if<ContractionKernel>(&kernel.work))
      product->other_multiply_adds = others.at(kernel.nodes);
  }
  return fused;
}

// Rounded up, so that it can be given back as the budget.
std::string format_least(int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / kMebibyte;
  const int decimals = std::max(0, 3 - static_cast<int>(std::floor(std::log10(mebibytes))));
  const double scale = std::pow(10.0, decimals);
  return fmt::format("{:.{}f}", std::ceil(mebibytes * scale) / scale, decimals);
}

}  // namespace

Plan fit_arena(const Program& program, const FusedKernels& fused, const Target& target, const CompileOptions& options) {
  const int64_t budget = *options.memory;
  Plan usual = assign_buffers(program, fused);
  schedule(usual, target);
  plan_memory(usual, target, options.reuse, false);
  const int64_t usual_bytes = usual.arena_bytes();
  ArenaSearch search(target, budget, usual_bytes);
  std::optional<Plan> fitting;
  if (usual_bytes <= budget) {
    fitting = std::move(usual);
  } else if (options.reuse) {
    const FusedKernels kernels = tiled_as_in(usual, fused);
    fitting = search.try_limits(assign_buffers(program, kernels));
    if (const auto cut = fitting ? std::nullopt : cut_scans(program, kernels, target))
      fitting = search.try_limits(*cut);
  }
  if (!fitting) {
    const std::string least = format_least(search.least());
    throw ArenaTooSmall(
        fmt::format("the arena cannot fit in {}: the least that it can take{} is {} MiB{}", format_bytes(budget),
                    options.reuse ? "" : " with no reuse", least, hint(", with {} {}", Option::Memory, least)),
        search.least());
  }
  // Guards are beyond the budget, so that they check the kernels that would run without them.
  if (options.poison) plan_memory(*fitting, target, options.reuse, true);
  if (usual_bytes > budget && target.overlaps_kernels) join_waves(*fitting);
  return std::move(*fitting);
}

}  // namespace gradc::compiler
