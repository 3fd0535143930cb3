#include "autodiff/gradients.h"

#include <algorithm>
#include <unordered_map>

#include "autodiff/rules.h"
#include "graph/loops.h"
#include "graph/views.h"

namespace gradc::autodiff {
namespace {

// Only nodes between the inputs and the seeds are visited, so that many small gradients stay linear in all.
class Sweep {
 public:
  Sweep(const std::vector<Seed>& seeds, const std::vector<Value>& inputs, bool differentiable)
      : graph_(inputs[0].graph()), inputs_(inputs), differentiable_(differentiable) {
    for (const Seed& seed : seeds) top_ = std::max(top_, seed.y.id());
    first_ = std::min(top_, std::ranges::min(inputs, {}, &Value::id).id());
    varies_.resize(std::max(top_, std::ranges::max(inputs, {}, &Value::id).id()) - first_ + 1);
    terms_.resize(varies_.size());
    find_varying();
    for (const auto& [y, gradient] : seeds) {
      if (is_varying(y.id())) terms_of(y.id()).push_back(broadcast(widen(gradient), y.shape()));
    }
  }

  std::vector<Value> run() && {
    const auto recomputing = graph_.recomputing();
    for (NodeId id = top_; id >= first_; --id) {
      const auto scope = graph_.with_origin(gradient_origin(graph_[id]));
      if (exits_.contains(id)) pass_through_loop(id);
      std::vector<Value>& own = terms_of(id);
      if (own.empty()) continue;
      own = {add_gradients(own)};
      if (std::ranges::any_of(gradient_args(graph_[id]), [&](NodeId arg) { return is_varying(arg); })) pass_on(id);
    }
    std::vector<Value> results;
    for (const Value input : inputs_)
      results.push_back(terms_of(input.id()).empty() ? Value() : terms_of(input.id())[0]);
    return results;
  }

 private:
  bool is_varying(NodeId id) const { return id >= first_ && varies_[id - first_]; }
  std::vector<Value>& terms_of(NodeId id) { return terms_[id - first_]; }

  void find_varying() {
    for (const Value input : inputs_) varies_[input.id() - first_] = is_float(input.dtype());
    for (NodeId id = first_; id <= top_; ++id) {
      const Node& node = graph_[id];
      if (is_float(node.dtype) && std::ranges::any_of(gradient_args(node), [&](NodeId arg) { return is_varying(arg); }))
        varies_[id - first_] = true;
      if (!node.is<prim::LoopEnd>()) continue;
      // What varies in one pass makes the value that it is carried as vary in the next.
      for (const auto [carried, next] : carried_by(node)) {
        if (carried < first_ || !is_varying(next) || is_varying(carried)) continue;
        varies_[carried - first_] = true;
        id = std::min(id, carried);
      }
    }
  }

  void add_term(Value input, Value gradient) {
    terms_of(input.id()).push_back(sum_to(convert(gradient, compute_type(input.dtype())), input.shape()));
  }

  void pass_on(NodeId id) {
    const Node& node = graph_[id];
    if (leaves_loop(node)) return exits_[node.args[1]].push_back({{graph_, id}, terms_of(id)[0]});
    // The body that is being built has these as its arguments, and nothing lies behind them.
    if (is_given_by_loop(node)) return;
    GradientRequest request{{graph_, id}, {}, terms_of(id)[0], {}, differentiable_};
    for (const NodeId input : gradient_args(node)) {
      request.inputs.emplace_back(graph_, input);
      request.needed.push_back(is_varying(input));
    }
    const std::vector<Value> passed = input_gradients(request);
    for (size_t i = 0; i < passed.size(); ++i) {
      if (request.needed[i] && passed[i]) add_term(request.inputs[i], passed[i]);
    }
  }

  void pass_through_loop(NodeId end) {
    const auto varies = [&](NodeId id) { return is_varying(id); };
    for (const auto& [input, gradient] : loop_gradients({graph_, end}, exits_[end], varies, differentiable_))
      add_term(input, gradient);
  }

  Graph& graph_;
  const std::vector<Value>& inputs_;
  bool differentiable_;
  NodeId first_ = 0;
  NodeId top_ = 0;
  std::vector<bool> varies_;
  std::vector<std::vector<Value>> terms_;
  std::unordered_map<NodeId, std::vector<Seed>> exits_;  // The gradients of what leaves each loop, by its end.
};

}  // namespace

Value sum_to(Value gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  gradient = broadcast(gradient, broadcast_shapes(gradient.shape(), shape));
  const size_t added = gradient.rank() - shape.size();
  Axes axes;
  for (size_t axis = 0; axis < gradient.rank(); ++axis) {
    if (axis < added || shape[axis - added] != gradient.shape()[axis]) axes.push_back(axis);
  }
  return reshape(sum(gradient, axes), shape);
}

std::vector<Value> gradients(const std::vector<Seed>& seeds, const std::vector<Value>& inputs, bool differentiable) {
  if (seeds.empty() || inputs.empty()) return std::vector<Value>(inputs.size());
  return Sweep(seeds, inputs, differentiable).run();
}

std::vector<Value> gradients(Value y, Value seed, const std::vector<Value>& inputs, bool differentiable) {
  std::vector<Value> results = gradients({{y, seed}}, inputs, differentiable);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto scope = y.graph().with_origin(gradient_origin(inputs[i].node()));
    if (!results[i]) results[i] = fill(y.graph(), compute_type(inputs[i].dtype()), inputs[i].shape(), {});
  }
  return results;
}

std::vector<bool> reached_by_gradients(const Graph& graph, const std::vector<NodeId>& results) {
  return ancestors_through_loops(graph, results, [](const Node& node) {
    return is_float(node.dtype) ? gradient_args(node) : std::span<const NodeId>();
  });
}

}  // namespace gradc::autodiff
