#include "check/miscompiled.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/rewrite.h"

namespace gradc {
namespace {

using OriginKey = std::pair<int32_t, Phase>;

// In elements over all nodes: about a second of the reference's time.
constexpr int64_t kLargestWholeCheck = int64_t{1} << 23;

OriginKey key_of(const Node& node) { return {node.origin.source, node.origin.phase}; }

bool is_attention(const Node& node) { return node.is<prim::Attention>() || node.is<prim::AttentionBack>(); }

// What the compiled program computes last for a user's node, a gradient or an update. One of the nodes that were built
// for the same purpose must have its value.
struct Landmark {
  NodeId compiled = kNoNode;
  reference::Array value{};
  NodeId last_built = kNoNode;  // Of those with its type.
  bool is_matched = false;
  WrongElement element{};
};

// A node that is built with an attention kernel for the device, even one that no result needs, is not built as it is
// for the reference. `uncompiled` shows which those are.
std::map<OriginKey, Landmark> landmarks_of(const Graph& compiled, const Graph& uncompiled) {
  std::set<int32_t> passed_over = {Origin{}.source};
  for (NodeId id = 0; id < uncompiled.size(); ++id) {
    if (is_attention(uncompiled[id])) passed_over.insert(uncompiled[id].origin.source);
  }
  std::map<OriginKey, Landmark> landmarks;
  for (NodeId id = 0; id < compiled.size(); ++id) {
    const Node& node = compiled[id];
    if (!node.args.empty() && !passed_over.contains(node.origin.source)) landmarks[key_of(node)] = {id};
  }
  return landmarks;
}

// Pairs of nodes, built and then compiled.
std::vector<std::pair<NodeId, NodeId>> paired_results(const Program& built, const Program& compiled) {
  std::vector<std::pair<NodeId, NodeId>> pairs;
  for (size_t i = 0; i < built.outputs.size(); ++i) pairs.emplace_back(built.outputs[i], compiled.outputs.at(i));
  for (const Commit& commit : built.commits) {
    const auto same = std::ranges::find(compiled.commits, commit.slot, &Commit::slot);
    if (same != compiled.commits.end()) pairs.emplace_back(commit.value, same->value);
  }
  return pairs;
}

std::optional<WrongElement> wrong_element(const reference::Array& got, const Estimate& want) {
  const DType dtype = got.dtype();
  const Tensor exact = got.relabelled(is_float(dtype) ? DType::F64 : dtype, want.value.shape()).rounded();
  std::optional<WrongElement> wrong = measure(exact, want).wrong;
  if (wrong) wrong->dtype = dtype;
  return wrong;
}

class CompilerCheck {
 public:
  CompilerCheck(const Findings& findings, Program built, const Graph& uncompiled)
      : findings_(findings),
        compiled_(findings.plan.program),
        built_{std::move(built)},
        results_(paired_results(built_.program, compiled_)),
        landmarks_(landmarks_of(compiled_.graph, uncompiled)) {}

  std::optional<Fault> run(bool half_products) {
    std::vector<NodeId> wanted;
    for (const auto& pair : results_) wanted.push_back(pair.first);
    if (!survey_built(wanted)) return std::nullopt;
    const std::vector<reference::Array> results = evaluate_compiled();
    const Estimates estimates = estimate(built_.program.graph, wanted, given_by(inputs_), half_products,
                                         [&](NodeId id, Estimate& value) { compare_with_landmark(id, value); });
    const Landmark* first = nullptr;
    for (const auto& [key, landmark] : landmarks_) {
      if (landmark.is_matched || landmark.last_built == kNoNode) continue;
      if (first == nullptr || landmark.last_built < first->last_built) first = &landmark;
    }
    if (first != nullptr) return fault(first->last_built, first->element);
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (const auto wrong = wrong_element(results[i], estimates.values[i])) return fault(wanted[i], *wrong);
    }
    return std::nullopt;
  }

 private:
  Landmark* landmark_for(const Node& built) {
    const auto found = landmarks_.find(key_of(built));
    if (found == landmarks_.end() || built.args.empty()) return nullptr;
    const Node& compiled = compiled_.graph[found->second.compiled];
    return compiled.dtype == built.dtype && compiled.shape == built.shape ? &found->second : nullptr;
  }

  // Finds its inputs and the landmarks' counterparts. False if it cannot be checked.
  bool survey_built(const std::vector<NodeId>& wanted) {
    const Graph& graph = built_.program.graph;
    std::map<size_t, Tensor> slots;
    for (const auto& [id, value] : findings_.slots) slots[compiled_.graph[id].as<prim::Input>()->slot] = value;
    const std::vector<bool> needed = ancestors_of(graph, wanted);
    int64_t elements = 0;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (!needed[id]) continue;
      elements += node.size();
      if (elements > kLargestWholeCheck) return false;
      if (Landmark* landmark = landmark_for(node)) landmark->last_built = id;
      if (const auto* input = node.as<prim::Input>()) {
        // A slot that the compiler found no use for was never sent, and any value will do.
        inputs_[id] = slots.try_emplace(input->slot, node.dtype, node.shape).first->second;
        if (inputs_[id].shape() != node.shape) return false;
      }
    }
    return true;
  }

  // Fills in the landmarks, and returns the results.
  std::vector<reference::Array> evaluate_compiled() {
    std::vector<NodeId> wanted;
    for (const auto& pair : results_) wanted.push_back(pair.second);
    for (const auto& [key, landmark] : landmarks_) wanted.push_back(landmark.compiled);
    std::vector<reference::Array> values =
        reference::evaluate(compiled_.graph, wanted, given_by(findings_.slots)).values;
    for (size_t next = results_.size(); auto& [key, landmark] : landmarks_) landmark.value = values[next++];
    values.resize(results_.size());
    return values;
  }

  void compare_with_landmark(NodeId id, Estimate& value) {
    Landmark* landmark = landmark_for(built_.program.graph[id]);
    if (landmark == nullptr) return;
    if (const auto wrong = wrong_element(landmark->value, value)) {
      landmark->element = *wrong;
      return;
    }
    landmark->is_matched = true;
    if (id == landmark->last_built) value = {landmark->value};
  }

  Fault fault(NodeId node, const WrongElement& element) const {
    Fault fault = fault_at(Fault::Kind::Miscompiled, built_, node, std::nullopt,
                           "is wrong, though each kernel is right: the compiler changed what the graph means");
    fault.element = element;
    return fault;
  }

  const Findings& findings_;
  const Program& compiled_;
  Plan built_;
  std::vector<std::pair<NodeId, NodeId>> results_;
  std::map<OriginKey, Landmark> landmarks_;
  NodeValues inputs_;
};

}  // namespace

std::optional<Fault> find_miscompiled(const Findings& findings, const Trial& trial, Session& session, size_t call) {
  const Step& step = trial.steps[call];
  const bool half_products = step.call.options.half_products;
  // In f16, an attention kernel does not round where its decomposition would.
  if (half_products && any_node(findings.plan.program.graph, is_attention)) return std::nullopt;
  const auto built_for = [&](const Target& target) {
    return build_call(*trial.model, session.variables(), step.call, step.update, target, trial.session.seed).program;
  };
  return CompilerCheck(findings, built_for({.interprets_graph = true}), built_for(session.device().target()).graph)
      .run(half_products);
}

}  // namespace gradc
