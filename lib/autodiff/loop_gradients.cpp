// The gradient of a loop is a loop that goes back through its passes. Each pass builds a copy of the body, on the
// values that the first loop carried then, and takes the gradient of that copy. Products are kept from the first loop,
// and not computed again.
#include <algorithm>
#include <map>

#include "autodiff/rules.h"
#include "graph/loops.h"
#include "graph/views.h"
#include "support/error.h"

namespace gradc::autodiff {
namespace {

class BackwardLoop {
 public:
  BackwardLoop(Value end, const std::vector<Seed>& exits, const std::function<bool(NodeId)>& varies)
      : graph_(end.graph()),
        end_(end),
        header_(end.node().args[0]),
        forward_(loop_ended_by(graph_, end.node())),
        exits_(exits),
        varies_(varies) {
    find_body();
    find_reached();
  }

  std::vector<Seed> build(bool differentiable) && {
    LoopBuilder loop(graph_, {forward_.steps, forward_.is_counted ? end_ : Value(), !forward_.counts_down});
    loop_ = &loop;
    copy_body();

    std::vector<Seed> seeds;
    std::map<NodeId, Value> carried_gradients;
    for (const auto [carried, next] : carried_by(end_.node())) {
      if (reached_.contains(carried))
        seeds.push_back({copy_of(next), carried_gradients[carried] = loop.carry(gradient_of_last(carried))});
    }
    for (const auto& [exit, gradient] : exits_) {
      if (const auto* stack = exit.node().as<prim::Stack>())
        seeds.push_back({copy_of(exit.node().args[0]), row_of(gradient, stack->reversed)});
    }
    std::vector<NodeId> inputs;
    std::vector<Value> copies;
    for (const auto& [id, is_input] : reached_) {
      if (!is_input) continue;
      inputs.push_back(id);
      copies.push_back(copy_of(id));
    }
    const std::vector<Value> slopes = gradients(seeds, copies, differentiable);

    int64_t of_sequences = 0;
    for (const NodeId id : inputs)
      of_sequences += is_inside(id) && graph_[id].is<prim::Element>() ? graph_[id].size() : 0;

    std::vector<std::pair<NodeId, std::function<Value()>>> results;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Node& input = graph_[inputs[i]];
      const Value slope = slopes[i];
      if (const auto found = carried_gradients.find(inputs[i]); found != carried_gradients.end()) {
        const Value carried = found->second;
        loop.set_next(carried, slope ? slope : zeros_like(carried));
        results.emplace_back(input.args[0], [&loop, carried] { return loop.last(carried); });
      } else if (slope && is_inside(inputs[i])) {
        ensure(!forward_.is_counted || forward_.is_branch(), "a loop that may stop early reads no sequence");
        const bool reversed = !input.as<prim::Element>()->reversed;
        results.emplace_back(input.args[0], [&loop, slope, reversed] { return loop.stack(slope, reversed); });
      } else if (slope) {
        results.emplace_back(inputs[i], sum_over_passes(loop, slope, of_sequences));
      }
    }
    loop.finish();
    std::vector<Seed> passed;
    for (const auto& [input, gradient] : results) {
      if (varies_(input)) passed.push_back({{graph_, input}, gradient()});
    }
    return passed;
  }

 private:
  bool is_inside(NodeId id) const { return id >= header_ && id < end_.id() && is_inside_[id - header_]; }
  bool is_argument(NodeId id) const {
    return (graph_[id].is<prim::Carried>() || graph_[id].is<prim::Element>()) && graph_[id].args[1] == header_;
  }

  void find_body() {
    is_inside_.resize(end_.id() - header_);
    is_inside_[0] = true;
    for (NodeId id = header_ + 1; id < end_.id(); ++id)
      is_inside_[id - header_] = std::ranges::any_of(graph_[id].args, [&](NodeId arg) { return is_inside(arg); });
  }

  // A carried value that no gradient reaches gets none, since its zeros could meet an infinity.
  void find_reached() {
    std::map<NodeId, NodeId> next_of;
    for (NodeId id = header_; id <= end_.id(); ++id) {
      if (!graph_[id].is<prim::LoopEnd>()) continue;
      for (const auto [carried, next] : carried_by(graph_[id])) next_of[carried] = next;
    }
    std::vector<NodeId> pending;
    for (const Seed& exit : exits_) pending.push_back(exit.y.node().args[0]);
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      const bool is_input = !is_inside(id) || is_argument(id);
      if (!varies_(id) || !reached_.emplace(id, is_input).second) continue;
      if (is_inside(id) && next_of.contains(id)) pending.push_back(next_of[id]);
      if (!is_input) std::ranges::copy(gradient_args(graph_[id]), std::back_inserter(pending));
    }
  }

  Value gradient_of_last(NodeId carried) const {
    std::vector<Value> terms;
    for (const auto& [exit, gradient] : exits_) {
      if (exit.node().is<prim::Last>() && exit.node().args[0] == carried) terms.push_back(gradient);
    }
    return terms.empty() ? fill(graph_, compute_type(graph_[carried].dtype), graph_[carried].shape, {})
                         : add_gradients(terms);
  }

  // The row that the first loop read or wrote in the pass which this one retraces.
  Value row_of(Value rows, bool reversed) const {
    if (!forward_.is_counted || forward_.steps <= 1) return loop_->element(rows, !reversed);
    const Value pass = end_ - 1 - loop_->pass();
    const Value index = reversed ? static_cast<double>(forward_.steps - 1) - pass : pass;
    Shape shape = rows.shape();
    shape[0] = 1;
    return squeeze(gather(rows, broadcast(index, shape), 0), {0});
  }

  Value saved(NodeId id) const { return row_of(stack_of({graph_, id}, end_, false), false); }

  Value copy_of(NodeId id) const {
    const auto found = copies_.find(id);
    return found != copies_.end() ? found->second : Value(graph_, id);
  }

  // The gradient of a sum needs no values, so where the sum is kept, the product in it seldom is.
  bool is_product_or_its_sum(const Node& node) const {
    const auto is_product = [&](NodeId id) {
      id = behind_reshapes(graph_, id);
      return is_inside(id) && graph_[id].is<prim::Contract>();
    };
    const auto* map = node.as<prim::Map>();
    return node.is<prim::Contract>() ||
           (map != nullptr && map->function == Function::Add && std::ranges::any_of(node.args, is_product));
  }

  // The inputs come first, and each is a node of its own.
  void copy_body() {
    copies_[header_] = loop_->header();
    for (const auto& [id, is_input] : reached_) {
      if (!is_inside(id)) copies_[id] = loop_->capture({graph_, id});
    }
    for (NodeId id = header_ + 1; id < end_.id(); ++id) {
      if (!is_inside(id) || !is_argument(id)) continue;
      const auto scope = graph_.with_origin(gradient_origin(graph_[id]));
      const auto* element = graph_[id].as<prim::Element>();
      copies_[id] = alias(element != nullptr ? row_of({graph_, graph_[id].args[0]}, element->reversed) : saved(id));
    }
    int inner_loops = 0;
    for (NodeId id = header_ + 1; id < end_.id(); ++id) {
      if (!is_inside(id) || is_argument(id)) continue;
      Node node = graph_[id];
      const auto scope = graph_.with_origin(node.origin = gradient_origin(node));
      std::vector<NodeId> args;
      for (const NodeId arg : node.args) args.push_back(copy_of(arg).id());
      const Value copy(graph_, graph_.add_copy(node, std::move(args)));
      inner_loops += node.is<prim::Loop>() ? 1 : node.is<prim::LoopEnd>() ? -1 : 0;
      const bool keeps = inner_loops == 0 && is_product_or_its_sum(node);
      copies_[id] = keeps ? with_gradient(saved(id), {copy}, pass_gradient) : copy;
    }
  }

  static std::vector<Value> pass_gradient(const GradientRequest& request) { return {request.gradient}; }

  Graph& graph_;
  Value end_;
  NodeId header_;
  prim::Loop forward_;
  const std::vector<Seed>& exits_;
  const std::function<bool(NodeId)>& varies_;
  std::vector<bool> is_inside_;
  std::map<NodeId, bool> reached_;  // And whether the body takes it from outside, or from the loop.
  std::map<NodeId, Value> copies_;
  LoopBuilder* loop_ = nullptr;
};

}  // namespace

std::vector<Seed> loop_gradients(Value end, const std::vector<Seed>& exits, const std::function<bool(NodeId)>& varies,
                                 bool differentiable) {
  return BackwardLoop(end, exits, varies).build(differentiable);
}

}  // namespace gradc::autodiff
