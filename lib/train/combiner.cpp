#include "train/combiner.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "autodiff/gradients.h"
#include "backends/reference/interpreter.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::train {

using rows::Probes;
using rows::RowFlow;
using rows::RowUse;

namespace {

DType widest_of(DType dtype) { return is_float(dtype) ? DType::F64 : DType::I64; }

std::vector<double> constant_values(const Node& node) {
  if (const auto* constant = node.as<prim::Constant>()) return constant->value.reals();
  return std::vector<double>(node.size(), node.as<prim::Fill>()->value.real);
}

// With a single size to look at, no number can be seen to count the rows. But what divides a sum over them does.
std::optional<NodeId> divisor_of_sum(const RowFlow& flow, NodeId id) {
  const Graph& graph = flow.graph();
  const auto* map = graph[id].as<prim::Map>();
  if (flow.probes().size() > 1 || map == nullptr || map->function != Function::Div) return std::nullopt;
  const NodeId dividend = behind_views(graph, graph[id].args[0]);
  const NodeId divisor = behind_views(graph, graph[id].args[1]);
  const auto* reduce = graph[dividend].as<prim::Reduce>();
  const bool is_sum =
      flow[dividend].kind == RowUse::Kind::Reduced && reduce != nullptr && reduce->function == Function::Add;
  return is_sum && !flow[divisor].reads_slots ? std::optional(divisor) : std::nullopt;
}

}  // namespace

NodeId Combiner::add_leaf(const Node& like) { return graph_.add(prim::Input{0}, {}, like.dtype, like.shape); }

NodeId Combiner::add_part(Intermediate tap, const Node& like, std::optional<Function> reduction, bool has_gradient) {
  all_parts_.push_back(parts_.size());
  parts_.push_back({std::move(tap), add_leaf(like), reduction, has_gradient});
  return parts_.back().node;
}

NodeId Combiner::add_count(const RowFlow& flow, NodeId id) {
  const Probes& probes = flow.probes();
  const auto rows = [&](size_t probe) { return static_cast<double>(probes.rows(probe)); };
  Count count{add_leaf(flow.graph()[id]), constant_values(flow.graph()[id]),
              constant_values(probes.counterpart(id, 1))};
  const std::vector<double> third = constant_values(probes.counterpart(id, probes.size() - 1));
  for (size_t i = 0; i < third.size(); ++i) {
    count.per_row[i] = (count.per_row[i] - count.base[i]) / (rows(1) - rows(0));
    count.base[i] -= count.per_row[i] * rows(0);
    if (std::abs(count.base[i] + count.per_row[i] * rows(probes.size() - 1) - third[i]) <= 1e-9 * std::abs(third[i]))
      continue;
    fail("{} depends on the size of the batch", flow.graph().describe(flow.graph()[id].origin));
  }
  return counts_.emplace_back(std::move(count)).node;
}

std::optional<NodeId> Combiner::as_leaf(const RowFlow& flow, NodeId id, bool is_divisor) {
  const Node& node = flow.graph()[id];
  const RowUse& use = flow[id];
  if (use.kind == RowUse::Kind::Reduced || is_divisor) {
    const auto* reduce = node.as<prim::Reduce>();
    return add_part(intermediate_at(flow.graph(), id), node, reduce != nullptr ? reduce->function : Function::Add,
                    use.has_gradient);
  }
  if (use.kind == RowUse::Kind::None && use.reads_slots && can_be_intermediate(node)) {
    return add_part(intermediate_at(flow.graph(), id), node, std::nullopt, use.has_gradient);
  }
  if (use.kind == RowUse::Kind::Count && node.args.empty()) return add_count(flow, id);
  if (use.kind == RowUse::Kind::PerRow && node.size() == 0) return graph_.add(prim::Fill{}, {}, node.dtype, node.shape);
  if (use.kind == RowUse::Kind::PerRow) fail("{} has no axis for the rows", flow.graph().describe(node.origin));
  return std::nullopt;
}

void Combiner::add(const RowFlow& flow, NodeId value) {
  flow.check_combines(value);
  const Graph& graph = flow.graph();
  std::set<NodeId> inner;
  std::set<NodeId> divisors;
  for (std::set<NodeId> open = {value}; !open.empty();) {
    const NodeId id = open.extract(std::prev(open.end())).value();
    if (copies_.contains(id)) continue;
    if (const std::optional<NodeId> leaf = as_leaf(flow, id, divisors.contains(id))) {
      copies_[id] = *leaf;
      continue;
    }
    if (const std::optional<NodeId> divisor = divisor_of_sum(flow, id)) divisors.insert(*divisor);
    inner.insert(id);
    open.insert(data_args(graph[id]).begin(), data_args(graph[id]).end());
  }
  for (const NodeId id : inner) {
    const Node& node = graph[id];
    std::vector<NodeId> args;
    for (const NodeId arg : data_args(node)) args.push_back(copies_.at(arg));
    // A gradient rule holds values of the other graph, unless all that it does is stop the gradient.
    copies_[id] =
        graph_.add(args.size() < node.args.size() ? prim::Alias{} : node.primitive, args, node.dtype, node.shape);
  }
  values_.push_back(copies_.at(value));
}

void Combiner::add_mean(const std::string& name, DType dtype) {
  values_.push_back(add_part({name}, {prim::Input{0}, {}, dtype, {}}, std::nullopt, true));
}

std::vector<Intermediate> Combiner::taps_of(const std::vector<size_t>& parts) const {
  std::vector<Intermediate> taps;
  for (const size_t part : parts) taps.push_back(parts_[part].tap);
  return taps;
}

bool Combiner::fits(const Totals& totals) const {
  return std::ranges::equal(parts_, totals.parts, [&](const Part& part, const Tensor& total) {
    return total.dtype() == widest_of(graph_[part.node].dtype) && total.shape() == graph_[part.node].shape;
  });
}

void Combiner::fold(const std::vector<size_t>& parts, Totals& totals, const std::vector<Tensor>& tapped,
                    int64_t rows) const {
  totals.parts.resize(parts.size());
  totals.rows += rows;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Part& part = parts_[parts[i]];
    const Node& node = graph_[part.node];
    if (tapped[i].size() != node.size())
      fail("node {} changes its shape from batch to batch", in_quotes(part.tap.name));
    const DType dtype = widest_of(node.dtype);
    const Tensor value = tapped[i].converted(dtype).reshaped(node.shape);
    Tensor& total = totals.parts[i];
    if (totals.rows == rows || (!part.reduction && (!is_float(dtype) || total.same_bits(value)))) {
      total = value;
    } else if (part.reduction) {
      const Node reduction{prim::Map{*part.reduction}, {}, dtype, node.shape};
      total = reference::evaluate_node(reduction, {reference::Array(total), reference::Array(value)}).rounded();
    } else {
      const double share = static_cast<double>(rows) / static_cast<double>(totals.rows);
      std::vector<double> means = total.reals();
      for (int64_t k = 0; k < value.size(); ++k) means[k] = (1 - share) * means[k] + share * value.at(k).real;
      total = Tensor::of_reals(dtype, node.shape, means);
    }
  }
}

std::vector<reference::Array> Combiner::evaluate(const std::vector<NodeId>& wanted, const std::vector<size_t>& parts,
                                                 const Totals& totals) const {
  std::map<NodeId, reference::Array> leaves;
  const auto give = [&](NodeId id, const Tensor& value) {
    leaves[id] = reference::Array(value).relabelled(graph_[id].dtype, graph_[id].shape);
  };
  for (size_t i = 0; i < parts.size(); ++i) give(parts_[parts[i]].node, totals.parts[i]);
  for (const Count& count : counts_) {
    std::vector<double> values = count.base;
    for (size_t i = 0; i < values.size(); ++i) values[i] += count.per_row[i] * static_cast<double>(totals.rows);
    give(count.node, Tensor::of_reals(widest_of(graph_[count.node].dtype), graph_[count.node].shape, values));
  }
  reference::Evaluation evaluation = reference::evaluate(graph_, wanted, [&](NodeId id) {
    const auto leaf = leaves.find(id);
    return leaf != leaves.end() ? std::optional(leaf->second) : std::nullopt;
  });
  if (evaluation.failed_check) fail("an index that is computed from all rows is out of range");
  return std::move(evaluation.values);
}

void Combiner::differentiate() {
  const Value loss(graph_, values_[0]);
  if (!is_float(loss.dtype())) return;
  const std::vector<bool> is_used = ancestors_of(graph_, {loss.id()});
  std::vector<size_t> varying;
  std::vector<Value> inputs;
  for (const size_t index : all_parts_) {
    const Part& part = parts_[index];
    if (!part.has_gradient || !is_used[part.node]) continue;
    if (part.reduction.value_or(Function::Add) != Function::Add) {
      fail("node {} takes the {} over the rows", in_quotes(part.tap.name),
           part.reduction == Function::Mul ? "product" : "extreme");
    }
    varying.push_back(index);
    inputs.emplace_back(graph_, part.node);
  }
  for (const Value slope : autodiff::gradients(loss, number_like(loss, 1), inputs, false))
    slopes_.push_back(slope.id());
  objective_parts_ = std::move(varying);
  const std::vector<bool> is_needed = ancestors_of(graph_, slopes_);
  slope_parts_ = all_parts_;
  std::erase_if(slope_parts_, [&](size_t part) { return !is_needed[parts_[part].node]; });
}

bool Combiner::counts_nothing(const Totals& slope_totals) const {
  for (size_t i = 0; i < slope_parts_.size(); ++i) {
    const Part& part = parts_[slope_parts_[i]];
    const bool is_count = part.reduction == Function::Add && !part.has_gradient;
    if (is_count && std::ranges::count(slope_totals.parts[i].reals(), 0.0) > 0) return true;
  }
  return false;
}

std::vector<Tensor> Combiner::slopes(const Totals& slope_totals, int64_t rows) const {
  const bool has_empty_mean = counts_nothing(slope_totals);
  std::vector<Tensor> slopes;
  for (size_t k = 0; k < slopes_.size(); ++k) {
    const Part& part = parts_[objective_parts_[k]];
    // The batches share the slope of what is the same in each.
    const double share = part.reduction ? 1 : static_cast<double>(rows) / static_cast<double>(slope_totals.rows);
    const reference::Array slope = evaluate({slopes_[k]}, slope_parts_, slope_totals)[0];
    Tensor value(compute_type(graph_[part.node].dtype), slope.shape());
    for (int64_t i = 0; i < slope.size(); ++i) {
      if (std::isfinite(slope[i].real) || !has_empty_mean) value.set(i, Scalar::of_real(share * slope[i].real));
    }
    slopes.push_back(value);
  }
  return slopes;
}

}  // namespace gradc::train
