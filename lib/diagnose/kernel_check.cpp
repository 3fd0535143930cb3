#include "diagnose/kernel_check.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>
#include <tuple>

#include "backends/reference/parallel.h"
#include "numerics/compare.h"
#include "support/error.h"

namespace gradc {
namespace {

// The nodes of a kernel that end a user's node, up to `last`.
std::set<NodeId> ends_of_user_nodes(const Graph& graph, const Kernel& kernel, const NodeValues& inputs, NodeId last) {
  std::set<NodeId> ends;
  for (const NodeId id : kernel.nodes) {
    if (id > last) break;
    for (const NodeId arg : graph[id].args) {
      const bool is_computed = !inputs.contains(arg) && !graph[arg].args.empty();
      if (is_computed && graph[arg].origin != graph[id].origin && std::ranges::binary_search(kernel.nodes, arg)) {
        ends.insert(arg);
      }
    }
  }
  return ends;
}

// The worst of some elements of a value, and how many of them break their bounds.
struct WorstElement {
  double excess = 0;
  double error = 0;
  int64_t index = 0;
  int64_t failures = 0;

  void merge(const WorstElement& other) {
    const int64_t total = failures + other.failures;
    if (std::tie(other.excess, other.error, index) > std::tie(excess, error, other.index)) *this = other;
    failures = total;
  }
};

WorstElement worst_among(const Tensor& got, const Estimate& estimate, int64_t first, int64_t end) {
  const bool floats = is_float(got.dtype());
  WorstElement worst;
  for (int64_t i = first; i < end; ++i) {
    const double bound = estimate.bound_at(i);
    const Scalar a = got.at(i);
    const reference::Number want = estimate.value[i];
    const double b = floats ? want.real : static_cast<double>(want.integer);
    const bool same = floats ? a.real == b || (std::isnan(a.real) && std::isnan(b)) : a.integer == want.integer;
    if (same || bound == kUnbounded) continue;
    const double error = std::isfinite(a.real - b) ? std::abs(a.real - b) : kUnbounded;
    const double excess = bound > 0 ? error / bound : kUnbounded;
    worst.merge({excess, error, i, excess > 1 ? 1 : 0});
  }
  return worst;
}

}  // namespace

Deviation measure(const Tensor& got, const Estimate& estimate) {
  WorstElement worst;
  std::mutex mutex;
  reference::for_ranges(got.size(), 4, [&](int64_t first, int64_t end) {
    const WorstElement own = worst_among(got, estimate, first, end);
    const std::scoped_lock lock(mutex);
    worst.merge(own);
  });
  if (worst.excess == 0) return {};
  const reference::Number want = estimate.value[worst.index];
  const WrongElement element{
      .dtype = got.dtype(),
      .position = unravel_index(worst.index, got.shape()),
      .got = got.at(worst.index),
      .reference = is_float(got.dtype()) ? Scalar::of_real(want.real) : Scalar::of_integer(want.integer),
      .allowed = estimate.bound_at(worst.index),
      .failures = worst.failures,
      .count = got.size()};
  return {element.ulps(), worst.excess, worst.failures > 0 ? std::optional(element) : std::nullopt};
}

WrongElement first_change(const Tensor& got, const Tensor& want) {
  const Comparison comparison = compare_tensors(got, want, {});
  // Zeros of opposite signs, and two NaNs, compare equal.
  const int64_t index =
      comparison.worst
          ? comparison.worst->index
          : (std::ranges::mismatch(got.bytes(), want.bytes()).in1 - got.bytes().begin()) / size_of(got.dtype());
  return {.dtype = got.dtype(),
          .position = unravel_index(index, got.shape()),
          .got = got.at(index),
          .reference = want.at(index),
          .failures = std::max<int64_t>(comparison.failures, 1),
          .count = got.size()};
}

void narrow_down(Suspect& suspect, const std::shared_ptr<Device>& device, const Plan& plan,
                 const CompileOptions& options) {
  const Graph& graph = plan.program.graph;
  for (const NodeId id : ends_of_user_nodes(graph, plan.kernels[suspect.kernel], suspect.inputs, suspect.node)) {
    const Estimate expected = estimate(graph, {id}, given_by(suspect.inputs)).values[0];
    // A fault may need the rest of the kernel around it, or may vanish once the kernel stores one more value.
    for (const std::vector<NodeId>& outputs : {std::vector{id, suspect.node}, std::vector{id}}) {
      if (const auto wrong = measure(run_nodes(device, graph, outputs, suspect.inputs, options), expected).wrong) {
        suspect.node = id;
        suspect.element = *wrong;
        return;
      }
    }
  }
}

std::optional<Scalar> element_on(const std::shared_ptr<Device>& device, const Graph& graph, NodeId node,
                                 const NodeValues& inputs, const Shape& position) {
  try {
    return run_nodes(device, graph, {node}, inputs, {}).at(ravel_index(position, graph[node].shape));
  } catch (const Error&) {
    return std::nullopt;  // The kernel was made for another device, whose attention this one may lack.
  }
}

}  // namespace gradc
