#include "graph/loops.h"

#include <algorithm>
#include <unordered_map>

#include "graph/evaluate.h"
#include "support/error.h"

namespace gradc {

LoopBuilder::LoopBuilder(Graph& graph, const LoopOptions& options) : outer_(graph.open_loop) {
  if (options.steps > kMostPasses) fail("{} passes are past the limit of 2^31 - 1", options.steps);
  std::vector<NodeId> args;
  if (options.count) args.push_back(options.count.id());
  if (outer_ != nullptr) args.push_back(outer_->loop_.id());
  const prim::Loop loop{options.steps, static_cast<bool>(options.count), options.counts_down};
  loop_ = {graph, graph.add(loop, std::move(args), DType::I32, {})};
  open_.emplace(graph.open_loop, this);
}

Value LoopBuilder::carry(Value first) {
  return make_node(prim::Carried{}, {first, loop_}, first.dtype(), first.shape());
}

Value LoopBuilder::element(Value sequence, bool reversed) {
  return make_node(prim::Element{reversed}, {sequence, loop_}, sequence.dtype(),
                   {sequence.shape().begin() + 1, sequence.shape().end()});
}

Value LoopBuilder::capture(Value x) {
  return settings().is_counted ? make_node(prim::Captured{}, {x, loop_}, x.dtype(), x.shape()) : alias(x);
}

Value LoopBuilder::pass() {
  if (pass_) return pass_;
  const auto scope = loop_.graph().with_origin(loop_.node().origin);
  pass_ = carry(fill(loop_.graph(), DType::I32, {}, {}));
  set_next(pass_, pass_ + 1);
  return pass_;
}

void LoopBuilder::set_next(Value carried, Value next) { pairs_.insert(pairs_.end(), {carried, next}); }

void LoopBuilder::finish(Value go_on) {
  if (go_on) pairs_.insert(pairs_.begin(), go_on);
  pairs_.insert(pairs_.begin(), loop_);
  end_ = make_node(prim::LoopEnd{static_cast<bool>(go_on)}, pairs_, DType::I32, {});
  open_.reset();
}

Value LoopBuilder::last(Value carried) const {
  return make_node(prim::Last{}, {carried, end_}, carried.dtype(), carried.shape());
}

Value LoopBuilder::stack(Value x, bool reversed) const { return stack_of(x, end_, reversed); }

Value stack_of(Value x, Value end, bool reversed) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), loop_ended_by(end.graph(), end.node()).steps);
  return make_node(prim::Stack{reversed}, {x, end}, x.dtype(), std::move(shape));
}

Value outside_open_loops(Value x) {
  Graph& graph = x.graph();
  const LoopBuilder* outermost = graph.open_loop;
  if (outermost == nullptr) return x;
  while (outermost->outer() != nullptr) outermost = outermost->outer();
  const auto given = [&](NodeId id) -> std::optional<Value> {
    if (id < outermost->header().id()) return Value(graph, id);
    return graph[id].is<prim::Loop>() ? std::optional(Value()) : std::nullopt;
  };
  return evaluate_in_order<Value>(graph, {x.id()}, given, [&](NodeId id, const std::vector<Value>& args) {
    const Node node = graph[id];
    if (node.is<prim::Captured>()) return args[0];
    if (!std::ranges::all_of(args, &Value::operator bool)) return Value();
    return std::ranges::equal(args, node.args, {}, &Value::id)
               ? Value(graph, id)
               : make_node(node.primitive, args, node.dtype, node.shape);
  })[0];
}

std::vector<CarriedPair> carried_by(const Node& end) {
  std::vector<CarriedPair> pairs;
  for (size_t i = end.as<prim::LoopEnd>()->first_carried(); i < end.args.size(); i += 2)
    pairs.push_back({end.args[i], end.args[i + 1]});
  return pairs;
}

std::vector<bool> ancestors_through_loops(const Graph& graph, std::vector<NodeId> results, const ArgsOf& args_of) {
  std::vector<bool> needed(graph.size());
  std::unordered_map<NodeId, NodeId> next_of;
  while (!results.empty()) {
    const NodeId id = results.back();
    results.pop_back();
    if (needed[id]) continue;
    needed[id] = true;
    const Node& node = graph[id];
    std::span<const NodeId> args = args_of(node);
    if (const auto* end = node.as<prim::LoopEnd>()) {
      args = args.first(std::min(args.size(), end->first_carried()));
      for (const auto [carried, next] : carried_by(node)) next_of[carried] = next;
    }
    // The end of a loop is the last argument of what leaves it, and so is met before the body.
    results.insert(results.end(), args.begin(), args.end());
    if (leaves_loop(node)) results.push_back(node.args[1]);
    if (const auto next = next_of.find(id); next != next_of.end()) results.push_back(next->second);
  }
  return needed;
}

// An inner loop begins after the one around it, so of two scopes that a node's arguments are in, the later is deeper.
LoopScopes::LoopScopes(const Graph& graph) : scopes_(graph.size(), kNoNode), around_(graph.size(), kNoNode) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    NodeId& scope = scopes_[id];
    for (const NodeId arg : node.args) scope = std::max(scope, scopes_[arg]);
    if (node.is<prim::Loop>()) around_[id] = std::exchange(scope, id);
    if (node.is<prim::LoopEnd>()) scope = around_[node.args[0]];
    if (leaves_loop(node)) scope = scopes_[node.args[1]];
  }
}

NodeId LoopScopes::child_of(NodeId scope, NodeId inner) const {
  while (inner != kNoNode && around_[inner] != scope) inner = around_[inner];
  return inner;
}

void add_pass(Passes& passes, const prim::Loop& loop, int64_t made, int64_t count) {
  if (!loop.is_branch()) passes.push_back(loop.counts_down ? count - 1 - made : made);
}

std::string describe_passes(const Passes& passes) {
  std::string text;
  for (auto pass = passes.rbegin(); pass != passes.rend(); ++pass)
    text += fmt::format(" {} pass {}", text.empty() ? "in" : "of", *pass);
  return text;
}

}  // namespace gradc
