#include "diagnose/miscompiled.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "numerics/compare.h"

namespace gradc {
namespace {

using OriginKey = std::pair<int32_t, Phase>;

// In elements over all nodes: about a second of the reference's time.
constexpr int64_t kLargestWholeCheck = int64_t{1} << 23;

OriginKey key_of(const Node& node) { return {node.origin.source, node.origin.phase}; }

bool is_attention(const Node& node) { return node.is<prim::Attention>() || node.is<prim::AttentionBack>(); }

// What the compiled program computes last for a user's node, a gradient or an update, or a result of an attention
// kernel. One of the nodes that were built for the same purpose must have its value.
struct Landmark {
  NodeId compiled = kNoNode;
  bool is_of_attention = false;
  reference::Array value{};
  NodeId last_built = kNoNode;  // Of those with its type.
  bool is_matched = false;
  std::optional<WrongElement> element{};
};

using Landmarks = std::multimap<OriginKey, Landmark>;

// The decomposition has no gradient for each copy of an operand that heads share.
bool may_be_shared(const Graph& graph, NodeId id) {
  for (; graph[id].is<prim::View>() || graph[id].is<prim::Reshape>(); id = graph[id].args[0]) {
    const auto* view = graph[id].as<prim::View>();
    for (size_t axis = 0; view != nullptr && axis < graph[id].shape.size(); ++axis) {
      const auto moves = [&](const Affine& index) { return index.strides[axis] != 0; };
      if (graph[id].shape[axis] > 1 && std::ranges::none_of(view->axes, moves)) return true;
    }
  }
  return graph[id].is<prim::Fill>();
}

// The outputs and gradients of attention kernels that the program uses, and that the decomposition computes too.
std::set<NodeId> attention_results(const Program& program) {
  const Graph& graph = program.graph;
  std::set<NodeId> results;
  const auto use = [&](NodeId id) {
    const auto* further = graph[id].as<prim::Result>();
    const Node& kernel = graph[further != nullptr ? graph[id].args[0] : id];
    const bool is_own_gradient =
        kernel.is<prim::AttentionBack>() && !may_be_shared(graph, kernel.args[further != nullptr ? further->index : 0]);
    if (is_own_gradient || graph[id].is<prim::Attention>()) results.insert(id);
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is<prim::Result>() && !graph[id].is<prim::AttentionBack>())
      std::ranges::for_each(graph[id].args, use);
  }
  std::ranges::for_each(results_of(program), use);
  return results;
}

// From a kernel's [batch, position, head, depth] to the order of the user's axes.
NodeId with_heads_outside(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const prim::View swapped{{Affine::along(4, 0), Affine::along(4, 2), Affine::along(4, 1), Affine::along(4, 3)}, {}};
  return graph.add(swapped, {id}, node.dtype, {node.shape[0], node.shape[2], node.shape[1], node.shape[3]});
}

// A node that is built with an attention kernel for the device, even one that no result needs, is not built as it is
// for the reference, so only the kernel's own results are landmarks. `uncompiled` shows which nodes those are.
Landmarks landmarks_of(Program& compiled, const Graph& uncompiled) {
  std::set<int32_t> passed_over = {Origin{}.source};
  for (NodeId id = 0; id < uncompiled.size(); ++id) {
    if (is_attention(uncompiled[id])) passed_over.insert(uncompiled[id].origin.source);
  }
  Graph& graph = compiled.graph;
  std::map<OriginKey, Landmark> last;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!node.args.empty() && !passed_over.contains(node.origin.source)) last[key_of(node)] = {id};
  }
  Landmarks landmarks(last.begin(), last.end());
  for (const NodeId id : attention_results(compiled)) {
    landmarks.insert({key_of(graph[id]), {.compiled = with_heads_outside(graph, id), .is_of_attention = true}});
  }
  return landmarks;
}

double error_of(const WrongElement& element) { return real_distance(element.got.real, element.reference.real); }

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
        landmarks_(landmarks_of(compiled_, uncompiled)) {}

  std::optional<Fault> run(bool half_products) {
    std::vector<NodeId> wanted;
    for (const auto& pair : results_) wanted.push_back(pair.first);
    if (!survey_built(wanted)) return std::nullopt;
    const std::vector<reference::Array> results = evaluate_compiled();
    const Estimates estimates = estimate(built_.program.graph, wanted, given_by(inputs_), half_products,
                                         [&](NodeId id, Estimate& value) { compare_with_landmarks(id, value); });
    const Landmark* first = nullptr;
    for (const auto& [key, landmark] : landmarks_) {
      if (landmark.is_matched || landmark.last_built == kNoNode) continue;
      if (first == nullptr || landmark.last_built < first->last_built) first = &landmark;
    }
    if (first != nullptr) return fault(first->last_built, *first->element);
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (const auto wrong = wrong_element(results[i], estimates.values[i])) return fault(wanted[i], *wrong);
    }
    return std::nullopt;
  }

 private:
  bool has_type_of(const Landmark& landmark, const Node& built) const {
    const Node& compiled = compiled_.graph[landmark.compiled];
    if (!landmark.is_of_attention) return compiled.dtype == built.dtype && compiled.shape == built.shape;
    return is_float(built.dtype) && built.size() == compiled.size() && built.shape.size() >= 2 &&
           std::equal(built.shape.end() - 2, built.shape.end(), compiled.shape.end() - 2);
  }

  std::vector<Landmark*> landmarks_for(const Node& built) {
    std::vector<Landmark*> found;
    for (auto [entry, end] = landmarks_.equal_range(key_of(built)); entry != end; ++entry) {
      if (!built.args.empty() && has_type_of(entry->second, built)) found.push_back(&entry->second);
    }
    return found;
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
      for (Landmark* landmark : landmarks_for(node)) landmark->last_built = id;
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

  // Attention's gradients may have one type. So the nearest miss is reported, and no value is replaced by one of them.
  static void compare(Landmark& landmark, NodeId id, Estimate& value) {
    if (const auto wrong = wrong_element(landmark.value, value)) {
      const bool is_further =
          landmark.is_of_attention && landmark.element && error_of(*wrong) > error_of(*landmark.element);
      if (!is_further) landmark.element = wrong;
      return;
    }
    landmark.is_matched = true;
    if (id == landmark.last_built && !landmark.is_of_attention) value = {landmark.value};
  }

  void compare_with_landmarks(NodeId id, Estimate& value) {
    for (Landmark* landmark : landmarks_for(built_.program.graph[id])) compare(*landmark, id, value);
  }

  Fault fault(NodeId node, const WrongElement& element) const {
    Fault fault = fault_at(Fault::Kind::Miscompiled, built_, node, std::nullopt,
                           "is wrong, though each kernel is right: the compiler changed what the graph means");
    fault.element = element;
    return fault;
  }

  const Findings& findings_;
  Program compiled_;
  Plan built_;
  std::vector<std::pair<NodeId, NodeId>> results_;
  Landmarks landmarks_;
  NodeValues inputs_;
};

}  // namespace

std::optional<Fault> find_miscompiled(const Findings& findings, const Trial& trial, Session& session, size_t call) {
  const Step& step = trial.steps[call];
  const auto built_for = [&](const Target& target) {
    return build_call(*trial.model, session.variables(), step.call, step.update, target, trial.session.seed).program;
  };
  return CompilerCheck(findings, built_for({.interprets_graph = true}), built_for(session.device().target()).graph)
      .run(step.call.options.half_products);
}

}  // namespace gradc
