#include "diagnose/finite_differences.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "autodiff/gradients.h"
#include "graph/evaluate.h"
#include "graph/views.h"
#include "numerics/simulated_rounding.h"

namespace gradc::diagnose {
namespace {

using reference::Array;

Array smoothly(const Node& node, const std::vector<Array>& args) {
  const bool is_float_cast = node.is<prim::Convert>() && is_float(node.dtype) && is_float(args[0].dtype());
  return is_float_cast ? args[0].relabelled(node.dtype, node.shape) : reference::evaluate_node(node, args);
}

std::vector<Array> args_of(const Node& node, const std::vector<Array>& values) {
  std::vector<Array> args;
  for (const NodeId arg : data_args(node)) args.push_back(values[arg]);
  return args;
}

bool is_held(const Graph& graph, const Node& node) {
  return node.origin.source >= 0 && graph.sources[node.origin.source].op == "stop_gradient";
}

// Which piece of a piecewise function an element is in.
double piece_of(const Node& node, NodeId id, const std::vector<Array>& values, int64_t i) {
  if (!is_float(node.dtype)) return static_cast<double>(values[id][i].integer);
  const Function function = node.as<prim::Map>()->function;
  if (function != Function::Abs && function != Function::Max && function != Function::Min) return values[id][i].real;
  const double a = values[node.args[0]][i].real;
  const double b = function == Function::Abs ? 0 : values[node.args[1]][i].real;
  return a > b ? 1 : (a < b ? -1 : 0);
}

bool has_pieces(const Node& node) {
  const auto* map = node.as<prim::Map>();
  return !is_float(node.dtype) || (map != nullptr && is_piecewise(map->function));
}

// Weights of mixed signs under which a node's change comes to about 1, and the change itself.
std::pair<Tensor, double> weigh(const Array& high, const Array& low, double step) {
  const auto change = [&](int64_t i) { return (high[i].real - low[i].real) / (2 * step); };
  double changes = 0;
  double values = 0;
  for (int64_t i = 0; i < high.size(); ++i) {
    if (!std::isfinite(change(i))) continue;
    changes += change(i) * change(i);
    values += high[i].real * high[i].real / static_cast<double>(high.size());
  }
  // A change far below the values themselves is mostly noise.
  const double scale = std::max({std::sqrt(changes), 1e-3 * std::sqrt(values), 1e-30});
  Tensor weights(compute_type(high.dtype()), high.shape());
  double total = 0;
  for (int64_t i = 0; i < high.size(); ++i) {
    if (!std::isfinite(change(i)) || change(i) == 0) continue;
    weights.set(i, Scalar::of_real(std::copysign(1 + std::sin(static_cast<double>(i * i + 1)) / 2, change(i)) / scale));
    total += weights.at(i).real * change(i);
  }
  return {weights, total};
}

}  // namespace

FiniteDifferences::FiniteDifferences(const Graph& graph, NodeId loss, std::vector<Array> inputs)
    : graph_(graph), loss_(loss), needed_(ancestors_of(graph, {loss})), base_(std::move(inputs)) {
  constexpr double kCostOfANode = 100;
  constexpr double kProductsPerOperation = 8;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!needed_[id] || node.is<prim::Input>()) continue;
    base_[id] = smoothly(node, args_of(node, base_));
    const int64_t depth = node.is<prim::Contract>() ? terms_of(node, graph[node.args[0]].shape) : 0;
    work_ += kCostOfANode + static_cast<double>(node.size()) * (1 + static_cast<double>(depth) / kProductsPerOperation);
  }
}

std::vector<Array> FiniteDifferences::moved(NodeId param, int64_t index, double step, bool& branches) const {
  std::vector<Array> values = base_;
  values[param] = Array(base_[param].dtype(), base_[param].shape());
  std::copy_n(&base_[param][0], base_[param].size(), &values[param][0]);
  values[param][index].real += step;
  std::vector<bool> changed(graph_.size());
  changed[param] = true;
  for (NodeId id = param + 1; id <= loss_; ++id) {
    const Node& node = graph_[id];
    if (!needed_[id] || is_held(graph_, node)) continue;
    if (std::ranges::none_of(data_args(node), [&](NodeId arg) -> bool { return changed[arg]; })) continue;
    changed[id] = true;
    values[id] = smoothly(node, args_of(node, values));
    if (branches || !has_pieces(node)) continue;
    for (int64_t i = 0; i < values[id].size() && !branches; ++i) {
      branches = piece_of(node, id, values, i) != piece_of(node, id, base_, i);
    }
  }
  return values;
}

CentralDifference FiniteDifferences::at(NodeId param, int64_t index, double step) const {
  CentralDifference difference{param, index, step};
  const double high = moved(param, index, step, difference.branches)[loss_][0].real;
  const double low = moved(param, index, -step, difference.branches)[loss_][0].real;
  difference.slope = (high - low) / (2 * step);
  difference.noise = 16 * DBL_EPSILON * std::max(std::abs(high), std::abs(low)) / step;
  difference.bend = std::abs((high - loss()) - (loss() - low)) / step;
  return difference;
}

std::vector<Array> FiniteDifferences::evaluate(const std::vector<NodeId>& wanted, bool as_f32) const {
  const auto known = [&](NodeId id) {
    return graph_[id].is<prim::Input>() || (needed_[id] && !as_f32) ? std::optional(base_[id]) : std::nullopt;
  };
  return evaluate_in_order<Array>(graph_, wanted, known, [&](NodeId id, const std::vector<Array>& args) {
    const Array value = smoothly(graph_[id], args);
    return as_f32 ? numerics::in_device_precision(value) : value;
  });
}

// A weighted sum of the first k nodes has the right gradient just as long as no wrong rule is among them.
NodeId FiniteDifferences::first_wrong_rule(const CentralDifference& difference) const {
  bool branches = false;
  const std::vector<Array> high = moved(difference.param, difference.index, difference.step, branches);
  const std::vector<Array> low = moved(difference.param, difference.index, -difference.step, branches);
  std::vector<bool> is_end(graph_.size());
  is_end[loss_] = true;
  for (NodeId id = 0; id <= loss_; ++id) {
    for (const NodeId arg : data_args(graph_[id])) {
      if (needed_[id] && graph_[arg].origin != graph_[id].origin) is_end[arg] = true;
    }
  }
  struct Prefix {
    NodeId last;
    Value sum;
    double change;
  };
  Graph graph = graph_;
  std::vector<Prefix> prefixes;
  for (NodeId id = difference.param + 1; id <= loss_; ++id) {
    if (!is_end[id] || !is_float(graph[id].dtype) || high[id].size() == 0 || &high[id][0] == &base_[id][0]) continue;
    const auto [weights, change] = weigh(high[id], low[id], difference.step);
    const Value weighted = Value(graph, id) * constant(graph, weights);
    const Value own = convert(reshape(sum(weighted, all_axes(weighted)), {}), DType::F64);
    prefixes.push_back(prefixes.empty() ? Prefix{id, own, change}
                                        : Prefix{id, prefixes.back().sum + own, prefixes.back().change + change});
  }
  const auto known = [&](NodeId id) {
    return id < graph_.size() && needed_[id] ? std::optional(base_[id]) : std::nullopt;
  };
  const auto compute = [&](NodeId id, const std::vector<Array>& args) { return smoothly(graph[id], args); };
  const auto first = std::ranges::partition_point(prefixes, [&](const Prefix& prefix) {
    const Value slope =
        autodiff::gradients(prefix.sum, number_like(prefix.sum, 1), {{graph, difference.param}}, false)[0];
    const double got = evaluate_in_order<Array>(graph, {slope.id()}, known, compute)[0][difference.index].real;
    return std::abs(got - prefix.change) <= 1e-4 + 1e-6 * std::abs(prefix.change);
  });
  return first == prefixes.end() ? kNoNode : first->last;
}

}  // namespace gradc::diagnose
