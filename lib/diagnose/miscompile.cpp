// Checks the compiler, where every kernel is right: the compiled program, in f64, against the graph as it was built.
//
// Bounds on rounding would grow with each node until they allowed anything. So each of the user's nodes is a cut
// point: where it has the same value in both, the built graph goes on from the compiled value, with no error.
#include "diagnose/searches.h"

#include <algorithm>
#include <map>

#include "diagnose/uncompiled_call.h"
#include "numerics/simulated_rounding.h"

namespace gradc::diagnose {
namespace {

using OriginKey = std::pair<int32_t, Phase>;

// In elements over all nodes: about a second of the reference's time.
constexpr int64_t kLargestWholeCheck = int64_t{1} << 23;

OriginKey key_of(const Node& node) { return {node.origin.source, node.origin.phase}; }

// What the compiled program computes last for a user's node, a gradient or an update. One of the nodes that were built
// for the same purpose must have its value. Or a fused kernel, whose results must be those of its decomposition.
struct CutPoint {
  NodeId compiled = kNoNode;
  NodeId fused = kNoNode;  // The prim::Decomposable that gives one of the kernel's results the user's layout.
  reference::Array value{};
  NodeId last_built = kNoNode;  // Of those that may have its value.
  bool is_matched = false;
  std::optional<WrongElement> element{};
};

using CutPoints = std::multimap<OriginKey, CutPoint>;

CutPoints cut_points_of(const Graph& graph, const UncompiledCall& built) {
  std::map<OriginKey, CutPoint> last;
  std::map<std::pair<OriginKey, size_t>, NodeId> last_by_primitive;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.args.empty() || node.origin.source < 0) continue;
    if (graph.sources[node.origin.source].is_reordered) continue;  // Its values no longer line up with the built ones.
    last[key_of(node)] = {id};
    last_by_primitive[{key_of(node), node.primitive.index()}] = id;
  }
  // A node in a loop has a value for each pass.
  const LoopScopes scopes(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (scopes.of(id) == kNoNode && !is_given_by_loop(graph[id])) continue;
    last.erase(key_of(graph[id]));
    last_by_primitive.erase({key_of(graph[id]), graph[id].primitive.index()});
  }
  CutPoints cuts;
  for (const auto& [fused, value] : built.decomposed) {
    const Node& kernel = built.with_fused_kernels[built.with_fused_kernels[fused].args[prim::Decomposable::kKernel]];
    const auto compiled = last_by_primitive.find({key_of(kernel), kernel.primitive.index()});
    if (compiled == last_by_primitive.end()) continue;
    last.erase(key_of(kernel));  // It may be in the kernel's layout, which the decomposition lacks.
    cuts.insert({key_of(built.program.graph[value]), {compiled->second, fused}});
  }
  cuts.insert(last.begin(), last.end());
  return cuts;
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

std::optional<WrongElement> element_out_of_bounds(const reference::Array& got, const numerics::Estimate& want) {
  std::optional<WrongElement> wrong =
      wrong_element(numerics::compare_with_bounds(numerics::unrounded(got).reshaped(want.value.shape()), want));
  if (wrong) wrong->dtype = got.dtype();
  return wrong;
}

class CompilerCheck {
 public:
  CompilerCheck(Runner& runner, const CheckedCall& checked)
      : slots_(checked.slots),
        compiled_(checked.plan.program),
        built_(runner, checked),
        results_(paired_results(built_.program, compiled_)),
        cuts_(cut_points_of(compiled_.graph, built_)) {}

  std::optional<Fault> run() {
    std::vector<NodeId> wanted;
    for (const auto& pair : results_) wanted.push_back(pair.first);
    if (!match_types(wanted)) return std::nullopt;
    const std::vector<reference::Array> results = evaluate_compiled();
    const numerics::Estimates estimates = numerics::estimate(
        built_.program.graph, wanted, built_.inputs(), built_.matmul_precision == MatmulPrecision::F16,
        [&](NodeId id, numerics::Estimate& value) { compare_at_cuts(id, value); });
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
  bool may_match(const CutPoint& cut, NodeId id) const {
    if (cut.fused != kNoNode) return id == built_.decomposed.at(cut.fused);
    const Node& compiled = compiled_.graph[cut.compiled];
    const Node& built = built_.program.graph[id];
    return !built.args.empty() && compiled.dtype == built.dtype && compiled.shape == built.shape;
  }

  std::vector<CutPoint*> cut_points_for(NodeId built) {
    std::vector<CutPoint*> found;
    for (auto [entry, end] = cuts_.equal_range(key_of(built_.program.graph[built])); entry != end; ++entry) {
      if (may_match(entry->second, built)) found.push_back(&entry->second);
    }
    return found;
  }

  // Finds the cut points' counterparts. False if it cannot be checked.
  bool match_types(const std::vector<NodeId>& wanted) {
    const Graph& graph = built_.program.graph;
    const std::vector<bool> needed = ancestors_of(graph, wanted);
    int64_t elements = 0;
    int64_t passes = 1;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (!needed[id]) continue;
      elements += node.size() * passes;
      if (const auto* loop = node.as<prim::Loop>()) passes *= std::max<int64_t>(loop->steps, 1);
      if (node.is<prim::LoopEnd>()) passes /= std::max<int64_t>(loop_ended_by(graph, node).steps, 1);
      if (passes > kLargestWholeCheck) return false;
      if (elements > kLargestWholeCheck) return false;
      for (CutPoint* cut : cut_points_for(id)) cut->last_built = id;
      if (node.is<prim::Input>() && built_.inputs()(id)->shape() != node.shape) return false;
    }
    return true;
  }

  // Fills in the cut points, and returns the results.
  std::vector<reference::Array> evaluate_compiled() {
    std::vector<NodeId> wanted;
    for (const auto& pair : results_) wanted.push_back(pair.second);
    for (const auto& [key, cut] : cuts_) wanted.push_back(cut.compiled);
    std::vector<reference::Array> values = reference::evaluate(compiled_.graph, wanted, given_by(slots_)).values;
    for (size_t next = results_.size(); auto& [key, cut] : cuts_) cut.value = in_users_layout(cut, values[next++]);
    values.resize(results_.size());
    return values;
  }

  reference::Array in_users_layout(const CutPoint& cut, const reference::Array& value) const {
    if (cut.fused == kNoNode) return value;
    const Graph& graph = built_.with_fused_kernels;
    const NodeId kernel = graph[cut.fused].args[prim::Decomposable::kKernel];
    const auto given = [&](NodeId id) { return id == kernel ? std::optional(value) : std::nullopt; };
    return reference::evaluate(graph, {cut.fused}, given).values[0];
  }

  void compare_at_cuts(NodeId id, numerics::Estimate& value) {
    for (CutPoint* cut : cut_points_for(id)) {
      if (const auto wrong = element_out_of_bounds(cut->value, value)) {
        cut->element = wrong;
        continue;
      }
      cut->is_matched = true;
      if (id == cut->last_built) value = {cut->value};
    }
  }

  Fault fault(NodeId node, const WrongElement& element) const {
    Fault fault = fault_at(Fault::Kind::Miscompiled, built_.program.graph, node,
                           "is wrong, though each kernel is right: the compiler changed what the graph means");
    fault.element = element;
    return fault;
  }

  const NodeValues& slots_;
  const Program& compiled_;
  UncompiledCall built_;
  std::vector<std::pair<NodeId, NodeId>> results_;
  CutPoints cuts_;
};

}  // namespace

std::optional<Fault> find_miscompile(Runner& runner, const CheckedCall& checked) {
  return CompilerCheck(runner, checked).run();
}

}  // namespace gradc::diagnose
