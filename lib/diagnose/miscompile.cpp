#include "diagnose/miscompile.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "diagnose/uncompiled_call.h"
#include "numerics/simulated_rounding.h"

namespace gradc {
namespace {

using OriginKey = std::pair<int32_t, Phase>;

// In elements over all nodes: about a second of the reference's time.
constexpr int64_t kLargestWholeCheck = int64_t{1} << 23;

OriginKey key_of(const Node& node) { return {node.origin.source, node.origin.phase}; }

bool is_attention(const Node& node) { return node.is<prim::Attention>() || node.is<prim::AttentionBack>(); }

// What the compiled program computes last for a user's node, a gradient or an update, or a result of an attention
// kernel. One of the nodes that were built for the same purpose must have its value.
struct CutPoint {
  NodeId compiled = kNoNode;
  bool is_of_attention = false;
  reference::Array value{};
  NodeId last_built = kNoNode;  // Of those with its type.
  bool is_matched = false;
  std::optional<WrongElement> element{};
};

using CutPoints = std::multimap<OriginKey, CutPoint>;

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
// for the reference, so only the kernel's own results are cut points. `uncompiled` shows which nodes those are.
CutPoints cut_points_of(Program& compiled, const Graph& uncompiled) {
  std::set<int32_t> passed_over = {Origin{}.source};
  for (NodeId id = 0; id < uncompiled.size(); ++id) {
    if (is_attention(uncompiled[id])) passed_over.insert(uncompiled[id].origin.source);
  }
  Graph& graph = compiled.graph;
  std::map<OriginKey, CutPoint> last;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!node.args.empty() && !passed_over.contains(node.origin.source)) last[key_of(node)] = {id};
  }
  CutPoints cuts(last.begin(), last.end());
  for (const NodeId id : attention_results(compiled)) {
    cuts.insert({key_of(graph[id]), {.compiled = with_heads_outside(graph, id), .is_of_attention = true}});
  }
  return cuts;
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

std::optional<WrongElement> element_out_of_bounds(const reference::Array& got, const Estimate& want) {
  std::optional<WrongElement> wrong = wrong_element(compare_with_bounds(unrounded(got).reshaped(want.value.shape()), want));
  if (wrong) wrong->dtype = got.dtype();
  return wrong;
}

class CompilerCheck {
 public:
  CompilerCheck(Runner& runner, const CheckedCall& checked, const Graph& uncompiled)
      : slots_(checked.slots),
        compiled_(checked.plan.program),
        built_(runner, checked),
        results_(paired_results(built_.program, compiled_)),
        cuts_(cut_points_of(compiled_, uncompiled)) {}

  std::optional<Fault> run() {
    std::vector<NodeId> wanted;
    for (const auto& pair : results_) wanted.push_back(pair.first);
    if (!match_types(wanted)) return std::nullopt;
    const std::vector<reference::Array> results = evaluate_compiled();
    const Estimates estimates = estimate(built_.program.graph, wanted, built_.inputs(), built_.half_products,
                                         [&](NodeId id, Estimate& value) { compare_at_cuts(id, value); });
    const CutPoint* first = nullptr;
    for (const auto& [key, cut] : cuts_) {
      if (cut.is_matched || cut.last_built == kNoNode) continue;
      if (first == nullptr || cut.last_built < first->last_built) first = &cut;
    }
    if (first != nullptr) return fault(first->last_built, *first->element);
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (const auto wrong = element_out_of_bounds(results[i], estimates.values[i])) return fault(wanted[i], *wrong);
    }
    return std::nullopt;
  }

 private:
  bool has_type_of(const CutPoint& cut, const Node& built) const {
    const Node& compiled = compiled_.graph[cut.compiled];
    if (!cut.is_of_attention) return compiled.dtype == built.dtype && compiled.shape == built.shape;
    return is_float(built.dtype) && built.size() == compiled.size() && built.shape.size() >= 2 &&
           std::equal(built.shape.end() - 2, built.shape.end(), compiled.shape.end() - 2);
  }

  std::vector<CutPoint*> cut_points_for(const Node& built) {
    std::vector<CutPoint*> found;
    for (auto [entry, end] = cuts_.equal_range(key_of(built)); entry != end; ++entry) {
      if (!built.args.empty() && has_type_of(entry->second, built)) found.push_back(&entry->second);
    }
    return found;
  }

  // Finds the cut points' counterparts. False if it cannot be checked.
  bool match_types(const std::vector<NodeId>& wanted) {
    const Graph& graph = built_.program.graph;
    const std::vector<bool> needed = ancestors_of(graph, wanted);
    int64_t elements = 0;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (!needed[id]) continue;
      elements += node.size();
      if (elements > kLargestWholeCheck) return false;
      for (CutPoint* cut : cut_points_for(node)) cut->last_built = id;
      if (node.is<prim::Input>() && built_.inputs()(id)->shape() != node.shape) return false;
    }
    return true;
  }

  // Fills in the cut points, and returns the results.
  std::vector<reference::Array> evaluate_compiled() {
    std::vector<NodeId> wanted;
    for (const auto& pair : results_) wanted.push_back(pair.second);
    for (const auto& [key, cut] : cuts_) wanted.push_back(cut.compiled);
    std::vector<reference::Array> values =
        reference::evaluate(compiled_.graph, wanted, given_by(slots_)).values;
    for (size_t next = results_.size(); auto& [key, cut] : cuts_) cut.value = values[next++];
    values.resize(results_.size());
    return values;
  }

  // Attention's gradients may have one type. So the nearest miss is reported, and no value is replaced by one of them.
  static void compare(CutPoint& cut, NodeId id, Estimate& value) {
    if (const auto wrong = element_out_of_bounds(cut.value, value)) {
      const bool is_further =
          cut.is_of_attention && cut.element && error_of(*wrong) > error_of(*cut.element);
      if (!is_further) cut.element = wrong;
      return;
    }
    cut.is_matched = true;
    if (id == cut.last_built && !cut.is_of_attention) value = {cut.value};
  }

  void compare_at_cuts(NodeId id, Estimate& value) {
    for (CutPoint* cut : cut_points_for(built_.program.graph[id])) compare(*cut, id, value);
  }

  Fault fault(NodeId node, const WrongElement& element) const {
    Fault fault = fault_at(Fault::Kind::Miscompiled, built_.program.graph, node,
                           "is wrong, though each kernel is right: the compiler changed what the graph means");
    fault.element = element;
    return fault;
  }

  const NodeValues& slots_;
  Program compiled_;
  UncompiledCall built_;
  std::vector<std::pair<NodeId, NodeId>> results_;
  CutPoints cuts_;
};

}  // namespace

std::optional<Fault> find_miscompile(Runner& runner, const CheckedCall& checked) {
  Session& session = runner.session();
  const Graph uncompiled = session.program(runner.trial().steps[checked.call], session.device().target()).program.graph;
  return CompilerCheck(runner, checked, uncompiled).run();
}

}  // namespace gradc
