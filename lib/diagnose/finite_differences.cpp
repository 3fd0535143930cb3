#include "diagnose/finite_differences.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "autodiff/gradients.h"
#include "backends/reference/evaluate.h"
#include "graph/views.h"
#include "numerics/simulated_rounding.h"
#include "support/hashes.h"

namespace gradc::diagnose {
namespace {

using reference::Array;

Array smoothly(const Node& node, const std::vector<Array>& args) {
  const bool is_float_cast = node.is<prim::Convert>() && is_float(node.dtype) && is_float(args[0].dtype());
  return is_float_cast ? args[0].relabelled(node.dtype, node.shape) : reference::evaluate_node(node, args);
}

bool is_held(const Graph& graph, const Node& node) {
  return node.origin.source >= 0 && graph.sources[node.origin.source].op == "stop_gradient";
}

// Which piece of a piecewise function an element is in.
double piece_of(const Node& node, const Array& value, const std::vector<Array>& args, int64_t i) {
  if (!is_float(node.dtype)) return static_cast<double>(value[i].integer);
  const Function function = node.as<prim::Map>()->function;
  if (function != Function::Abs && function != Function::Max && function != Function::Min) return value[i].real + 0.0;
  const double a = args[0][i].real;
  const double b = function == Function::Abs ? 0 : args[1][i].real;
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
    : graph_(graph), loss_(loss), scopes_(graph), needed_(ancestors_through_loops(graph, {loss}, data_args)) {
  constexpr double kCostOfANode = 100;
  constexpr double kProductsPerOperation = 8;
  std::vector<bool> is_computed(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!needed_[id] || node.is<prim::Input>()) continue;
    is_computed[id] = true;
    const int64_t depth = node.is<prim::Contract>() ? terms_of(node, graph[node.args[0]].shape) : 0;
    double work =
        kCostOfANode + static_cast<double>(node.size()) * (1 + static_cast<double>(depth) / kProductsPerOperation);
    for (NodeId loop = scopes_.of(id); loop != kNoNode; loop = scopes_.around(loop))
      work *= static_cast<double>(graph[loop].as<prim::Loop>()->steps);
    work_ += work;
  }
  Run base = run(std::move(inputs), is_computed);
  base_ = std::move(base.values);
  base_pieces_ = std::move(base.pieces);
}

FiniteDifferences::Run FiniteDifferences::run(std::vector<Array> known, const std::vector<bool>& changed) const {
  const bool is_base = base_.empty();
  Run result{std::move(known), std::vector<uint64_t>(graph_.size())};
  std::unordered_map<NodeId, size_t> passes;
  const auto given = [&](NodeId id) { return changed[id] ? std::nullopt : std::optional(result.values[id]); };
  reference::evaluate_each<Array>(graph_, {loss_}, given, [&](NodeId id, const std::vector<Array>& args) {
    const Node& node = graph_[id];
    Array value = smoothly(node, args);
    if (is_held(graph_, node) && is_base) held_[id].push_back(value);
    if (is_held(graph_, node) && passes[id] < held_[id].size()) value = held_[id][passes[id]++];
    for (int64_t i = 0; has_pieces(node) && i < value.size(); ++i)
      result.pieces[id] = splitmix64(std::bit_cast<uint64_t>(piece_of(node, value, args, i)), result.pieces[id]);
    if (scopes_.of(id) == kNoNode) result.values[id] = value;
    return value;
  });
  return result;
}

std::vector<Array> FiniteDifferences::moved(NodeId param, int64_t index, double step, bool& branches) const {
  std::vector<Array> values = base_;
  values[param] = Array(base_[param].dtype(), base_[param].shape());
  std::copy_n(&base_[param][0], base_[param].size(), &values[param][0]);
  values[param][index].real += step;
  std::vector<bool> changed(graph_.size());
  for (NodeId id = 0; id <= loss_; ++id) {
    const Node& node = graph_[id];
    const auto has_changed = [&](NodeId arg) { return arg == param || changed[arg]; };
    const bool repeats = scopes_.of(id) != kNoNode || is_given_by_loop(node);
    changed[id] =
        needed_[id] && (repeats || (!is_held(graph_, node) && std::ranges::any_of(data_args(node), has_changed)));
  }
  Run moved = run(std::move(values), changed);
  for (NodeId id = 0; id <= loss_; ++id) branches |= changed[id] && moved.pieces[id] != base_pieces_[id];
  return std::move(moved.values);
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
    return graph_[id].is<prim::Input>() || (is_kept(id) && !as_f32) ? std::optional(base_[id]) : std::nullopt;
  };
  return reference::evaluate_each<Array>(graph_, wanted, known, [&](NodeId id, const std::vector<Array>& args) {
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
    if (!is_end[id] || !is_kept(id) || !is_float(graph[id].dtype) || high[id].size() == 0 ||
        &high[id][0] == &base_[id][0])
      continue;
    const auto [weights, change] = weigh(high[id], low[id], difference.step);
    const Value weighted = Value(graph, id) * constant(graph, weights);
    const Value own = convert(reshape(sum(weighted, all_axes(weighted)), {}), DType::F64);
    prefixes.push_back(prefixes.empty() ? Prefix{id, own, change}
                                        : Prefix{id, prefixes.back().sum + own, prefixes.back().change + change});
  }
  const auto known = [&](NodeId id) {
    return id < graph_.size() && is_kept(id) ? std::optional(base_[id]) : std::nullopt;
  };
  const auto compute = [&](NodeId id, const std::vector<Array>& args) { return smoothly(graph[id], args); };
  const auto first = std::ranges::partition_point(prefixes, [&](const Prefix& prefix) {
    const Value slope =
        autodiff::gradients(prefix.sum, number_like(prefix.sum, 1), {{graph, difference.param}}, false)[0];
    const double got = reference::evaluate_each<Array>(graph, {slope.id()}, known, compute)[0][difference.index].real;
    return std::abs(got - prefix.change) <= 1e-4 + 1e-6 * std::abs(prefix.change);
  });
  return first == prefixes.end() ? kNoNode : first->last;
}

}  // namespace gradc::diagnose
