// Finds the value that leaves its dtype's range, by evaluating the program in f64 with the overflow or underflow put
// in.
#include "diagnose/searches.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/reference/evaluate.h"
#include "numerics/simulated_rounding.h"

namespace gradc::diagnose {
namespace {

using reference::Array;

// The program's results in f64, but with `narrowed` rounded to its dtype where that overflows.
std::vector<Array> results_overflowing(const CheckedCall& checked, NodeId narrowed) {
  const Program& program = checked.plan.program;
  const auto compute = [&](NodeId id, const std::vector<Array>& args) {
    const Array value = reference::evaluate_node(program.graph[id], args);
    if (id != narrowed) return value;
    const Array stored = numerics::rounded_to(value.dtype(), value);
    return numerics::with_reals(value,
                                [&](int64_t i) { return (std::isfinite(stored[i].real) ? value : stored)[i].real; });
  };
  return reference::evaluate_each<Array>(program.graph, results_of(program), given_by(checked.slots), compute);
}

// Whether its op gives the value as it is, and computes nothing more from it.
bool is_result_of_its_op(const Graph& graph, NodeId id) {
  for (NodeId later = id; later < graph.size(); ++later) {
    const Node& user = graph[later];
    if (user.origin != graph[id].origin || std::ranges::count(user.args, id) == 0) continue;
    if (!(moves_data(user) || user.is<prim::Convert>()) || !is_result_of_its_op(graph, later)) return false;
  }
  return true;
}

}  // namespace

std::optional<Fault> find_overflow(const CheckedCall& checked, const std::shared_ptr<Device>& device,
                                   const std::shared_ptr<Device>& other) {
  if (checked.overflows.empty()) return std::nullopt;
  const Graph& graph = checked.plan.program.graph;
  const std::vector<Array> exact = results_overflowing(checked, kNoNode);
  const auto agree = [](const Array& a, const Array& b) {
    return numerics::compare_at_scale(a.rounded(), b.rounded()).passed();
  };
  for (const auto& [overflow, kernel] : checked.overflows) {
    if (std::ranges::equal(results_overflowing(checked, overflow.node), exact, agree)) continue;
    const Node& node = graph[overflow.node];
    Fault fault = fault_at(Fault::Kind::Overflow, checked.plan, overflow.node, kernel,
                           fmt::format("overflows {}, and that changes the results", name_of(node.dtype)));
    fault.is_unavoidable = is_result_of_its_op(graph, overflow.node);
    const Scalar value = Scalar::of_real(overflow.value);
    const std::optional<Scalar> got = element_on(device, graph, overflow.node, checked.slots, overflow.index);
    fault.element = {node.dtype, node.shape, overflow.index, got.value_or(value.cast_to(node.dtype)), value};
    fault.element->other = element_on(other, graph, overflow.node, checked.slots, overflow.index);
    return fault;
  }
  return std::nullopt;
}

std::optional<NodeId> find_underflow(const Graph& graph, const NodeValues& slots, NodeId node, int64_t index) {
  // With zero for whatever underflows its dtype in the nodes before `end`.
  const auto is_spoilt = [&](NodeId end) {
    const auto compute = [&](NodeId id, const std::vector<Array>& args) {
      const Array value = reference::evaluate_node(graph[id], args);
      if (id >= end || args.empty()) return value;
      const double tiny = numerics::precision_of(value.dtype()).tiny;
      return numerics::with_reals(value,
                                  [&](int64_t i) { return value[i].real * (std::abs(value[i].real) < tiny ? 0 : 1); });
    };
    return !std::isfinite(reference::evaluate_each<Array>(graph, {node}, given_by(slots), compute)[0][index].real);
  };
  if (!is_spoilt(node)) return std::nullopt;
  NodeId sound = 0;
  for (NodeId spoilt = node; sound + 1 < spoilt;) {
    const NodeId middle = std::midpoint(sound, spoilt);
    (is_spoilt(middle) ? spoilt : sound) = middle;
  }
  return sound;
}

}  // namespace gradc::diagnose
