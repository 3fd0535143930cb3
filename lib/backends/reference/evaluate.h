// Computes something for each node from the same for its arguments: a value, or a value with a bound on its error. It
// takes time in proportion to the nodes reached, makes every pass of their loops, and drops each result after its last
// use.
#pragma once

#include <algorithm>
#include <concepts>
#include <optional>

#include "backends/reference/array.h"
#include "backends/reference/order.h"

namespace gradc::reference {

// A Result is an Array, or an aggregate that starts with one named `value`.
template <class Result, class Compute>
class Evaluator {
 public:
  template <class Given>
  Evaluator(const Graph& graph, const std::vector<NodeId>& wanted, const Given& given, const Compute& compute,
            Passes& passes)
      : graph_(graph), compute_(compute), passes_(passes), order_(graph, wanted, [&](NodeId id) {
          std::optional<Result> result = given(id);
          if (result) results_[id] = std::move(*result);
          return result.has_value();
        }) {}

  std::vector<Result> run(const std::vector<NodeId>& wanted) {
    run(order_.region(kNoNode), {});
    return results_of(wanted);
  }

 private:
  using Results = std::unordered_map<NodeId, Result>;

  static Result number(int64_t value) {
    const Array array(DType::I32, {});
    array[0].integer = value;
    return Result{array};
  }

  int64_t integer_at(NodeId id) const {
    if constexpr (std::same_as<Result, Array>) {
      return results_.at(id)[0].integer;
    } else {
      return results_.at(id).value[0].integer;
    }
  }

  std::vector<Result> results_of(std::span<const NodeId> ids) const {
    std::vector<Result> results;
    for (const NodeId id : ids) results.push_back(results_.at(id));
    return results;
  }

  void run(const Region& region, const Results& carried) {
    for (const NodeId id : region.nodes) {
      if (graph_[id].is<prim::LoopEnd>()) {
        run_loop(id);
      } else if (graph_[id].is<prim::Carried>()) {
        const auto later = carried.find(id);
        results_[id] = compute_(id, {later != carried.end() ? later->second : results_.at(graph_[id].args[0])});
      } else {
        results_[id] = compute_(id, results_of(order_.args_of(id)));
      }
      for (const NodeId dead : order_.dropped_after(id)) results_.erase(dead);
    }
  }

  void run_loop(NodeId end) {
    const Node& node = graph_[end];
    const NodeId header = node.args[0];
    const prim::Loop& loop = loop_ended_by(graph_, node);
    const Region& body = order_.region(header);
    const int64_t count = std::min(loop.steps, loop.is_counted ? integer_at(graph_[header].args[0]) : loop.steps);
    const size_t depth = passes_.size();
    Results carried;
    std::unordered_map<NodeId, std::vector<Result>> rows;
    int64_t made = 0;
    for (bool goes_on = true; goes_on && made < count; ++made) {
      add_pass(passes_, loop, made, count);
      results_[header] = number(made);
      run(body, carried);
      passes_.resize(depth);
      for (const auto [id, next] : body.carried) carried[id] = results_.at(next);
      for (const NodeId exit : body.exits) {
        if (graph_[exit].is<prim::Stack>()) rows[exit].push_back(results_.at(graph_[exit].args[0]));
      }
      goes_on = !node.as<prim::LoopEnd>()->has_condition || integer_at(node.args[1]) != 0;
    }
    results_[end] = number(made);
    for (const NodeId exit : body.exits) {
      const NodeId of = graph_[exit].args[0];
      if (graph_[exit].is<prim::Last>()) rows[exit] = {made > 0 ? carried.at(of) : results_.at(graph_[of].args[0])};
      results_[exit] = compute_(exit, std::exchange(rows[exit], {}));
    }
  }

  const Graph& graph_;
  const Compute& compute_;
  Passes& passes_;
  Results results_;
  EvaluationOrder order_;
};

// `given(id)` may supply a result, so that nothing behind that node is reached. `compute(id, args)` is then called on
// the others, in each pass, while `passes` says which that is. A Carried or a Last is passed the value that it takes,
// an Element its sequence and the number of the pass, and a Stack its rows. There is no call for a Loop or a LoopEnd.
template <class Result, class Given, class Compute>
std::vector<Result> evaluate_each(const Graph& graph, const std::vector<NodeId>& wanted, const Given& given,
                                  const Compute& compute, Passes* passes = nullptr) {
  Passes unused;
  return Evaluator<Result, Compute>(graph, wanted, given, compute, passes != nullptr ? *passes : unused).run(wanted);
}

}  // namespace gradc::reference
