#include "diagnose/result_checks.h"

namespace gradc::diagnose {
namespace {

// Of the values that checks compute at once, at up to 24 bytes each. A kernel that has more is checked alone.
constexpr int64_t kMostElements = int64_t{1} << 27;
constexpr int64_t kCostOfElement = 4;  // In scalar functions, for a value and its bound.

int64_t elements_to_check(const Plan& plan, const KernelRun& run) {
  int64_t elements = 0;
  for (const auto& [node, input] : run.inputs) elements += input.size();
  for (const NodeId node : plan.kernels[run.kernel].nodes) elements += plan.program.graph[node].size();
  return elements;
}

void compare_with_reference(const Graph& graph, KernelRun& run) {
  const numerics::Estimates wanted = numerics::estimate(graph, nodes_of(run.results), given_by(run.inputs));
  run.overflows = wanted.overflows;
  for (size_t i = 0; KernelResult & result : run.results)
    result.comparison = numerics::compare_with_bounds(result.got, wanted.values[i++]);
}

}  // namespace

void ResultChecks::add(KernelRun run) {
  const int64_t elements = elements_to_check(plan_, run);
  while (!checks_.empty() && (checks_.size() >= most_checks_ || elements_ + elements > kMostElements)) finish_oldest();
  checks_.push_back({std::move(run), elements});
  elements_ += elements;
  checks_.back().job.emplace(kCostOfElement * elements, [&graph = plan_.program.graph, &added = checks_.back().run] {
    compare_with_reference(graph, added);
  });
}

void ResultChecks::finish() {
  while (!checks_.empty()) finish_oldest();
}

void ResultChecks::finish_oldest() {
  std::list<Check> taken;  // Its job refers to it, so it must not move.
  taken.splice(taken.end(), checks_, checks_.begin());
  Check& oldest = taken.front();
  elements_ -= oldest.elements;
  oldest.job->wait();
  on_checked_(oldest.run);
}

}  // namespace gradc::diagnose
