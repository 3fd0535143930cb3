#include "diagnose/written_call.h"

#include <utility>

#include "graph/evaluate.h"
#include "numerics/compare.h"
#include "numerics/jitter.h"
#include "numerics/scales.h"

namespace gradc {
namespace {

using reference::Array;

constexpr int64_t kFewFlips = 8;  // One in this many. More come of values that are lost already.

// The nodes that a maximum is taken over, as a softmax begins.
std::vector<bool> find_scores(const Graph& graph) {
  std::vector<bool> is_scores(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* reduction = graph[id].as<prim::Reduce>();
    if (reduction == nullptr || reduction->function != Function::Max || !is_float(graph[id].dtype)) continue;
    NodeId scores = graph[id].args[0];
    while (graph[scores].is<prim::Alias>() || graph[scores].is<prim::Reshape>()) scores = graph[scores].args[0];
    is_scores[scores] = true;
  }
  return is_scores;
}

// Scores that are masked take their values from `rounded`, unless all are.
Array with_rounded_masks(const Array& exact, const Array& rounded) {
  Array mixed(exact.dtype(), exact.shape());
  int64_t masked = 0;
  for (int64_t i = 0; i < exact.size(); ++i) {
    const bool is_masked = exact[i].real <= -kLeastMask;
    masked += is_masked ? 1 : 0;
    mixed[i] = is_masked ? rounded[i] : exact[i];
  }
  return masked < exact.size() ? mixed : exact;
}

}  // namespace

WrittenCall::WrittenCall(const Trial& trial, size_t call, const Findings& findings, Session& session) {
  const Step& step = trial.steps[call];
  CallProgram built = build_call(*trial.model, session.variables(), step.call, step.update, {.interprets_graph = true},
                                 trial.session.seed);
  plan_.program = std::move(built.program);
  half_products_ = step.call.options.half_products;
  outputs_ = built.wiring.outputs.size();
  gradients_ = built.wiring.gradients.size();
  const Program& compiled = findings.plan.program;
  for (const auto& [id, value] : findings.slots) {
    held_[compiled.slots[compiled.graph[id].as<prim::Input>()->slot].name] = value;
  }
}

NodeId WrittenCall::node_of(size_t result, const std::string& name) const {
  const Program& program = plan_.program;
  if (result < outputs_ + gradients_) return program.outputs[result];
  for (const Commit& commit : program.commits) {
    const Slot& slot = program.slots[commit.slot];
    if (!slot.is_param && "next." + slot.name == name) return commit.value;
  }
  return kNoNode;
}

// A slot that the compiler found no use for was never sent, and any value will do.
std::optional<Array> WrittenCall::input(NodeId id) const {
  const Node& node = graph()[id];
  if (!node.is<prim::Input>()) return std::nullopt;
  const auto found = held_.find(plan_.program.slots[node.as<prim::Input>()->slot].name);
  return found != held_.end() ? Array(found->second) : Array(node.dtype, node.shape);
}

reference::Given WrittenCall::inputs() const {
  return [this](NodeId id) { return input(id); };
}

std::vector<Array> WrittenCall::smoothly(const std::vector<NodeId>& wanted, double input_ulps,
                                         std::optional<DType> precision) const {
  const auto given = [&](NodeId id) {
    const std::optional<Array> value = input(id);
    if (!value || input_ulps == 0) return value;
    const DType dtype = half_products_ && value->dtype() == DType::F32 ? DType::F16 : value->dtype();
    return std::optional(jittered(*value, input_ulps * precision_of(dtype).epsilon, 0));
  };
  return evaluate_in_order<Array>(graph(), wanted, given, [&](NodeId id, const std::vector<Array>& args) {
    Node node = graph()[id];
    if (node.is<prim::Convert>() && is_float(node.dtype)) node.primitive = prim::Convert{.rounds = false};
    return precision ? evaluate_jittered(node, args, id, precision) : reference::evaluate_node(node, args);
  });
}

std::vector<Array> WrittenCall::with_harmless_rounding(const std::vector<NodeId>& wanted) const {
  using Pair = std::pair<Array, Array>;  // Exact, and rounded.
  const Graph& graph = plan_.program.graph;
  const std::vector<bool> is_scores = find_scores(graph);
  const auto given = [&](NodeId id) {
    const std::optional<Array> value = input(id);
    return value ? std::optional(Pair(*value, *value)) : std::nullopt;
  };
  const auto compute = [&](NodeId id, const std::vector<Pair>& args) {
    const Node& node = graph[id];
    std::vector<Array> exact_args;
    std::vector<Array> rounded_args;
    for (const auto& [exact, rounded] : args) {
      const bool borrows = node.origin.phase == Phase::Backward && exact.dtype() == DType::Bool &&
                           compare_tensors(rounded.rounded(), exact.rounded(), {}).failures <= exact.size() / kFewFlips;
      exact_args.push_back(borrows ? rounded : exact);
      rounded_args.push_back(rounded);
    }
    rounded_args = as_operands(node, std::move(rounded_args), half_products_);
    const Array exact = reference::evaluate_node(node, exact_args);
    const Array rounded(reference::evaluate_node(node, rounded_args).rounded());
    return Pair(is_scores[id] ? with_rounded_masks(exact, rounded) : exact, rounded);
  };
  std::vector<Array> values;
  for (const Pair& pair : evaluate_in_order<Pair>(graph, wanted, given, compute)) values.push_back(pair.first);
  return values;
}

}  // namespace gradc
