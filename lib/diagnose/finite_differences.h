// A loss as a plain function of its params in f64, for central differences. Casts between floats do not round, since a
// staircase has no useful slope, and what stop_gradient holds stays at its unperturbed value.
#pragma once

#include <unordered_map>
#include <vector>

#include "backends/reference/interpreter.h"

namespace gradc::diagnose {

// The loss with one element of a param moved each way by `step`.
struct CentralDifference {
  NodeId param = kNoNode;
  int64_t index = 0;
  double step = 0;
  double slope = 0;
  double noise = 0;       // What f64 rounding can add to the slope.
  double bend = 0;        // How far the slopes on the two sides are apart.
  bool branches = false;  // Whether a comparison, a sign or a rounding came out otherwise on the way.
};

class FiniteDifferences {
 public:
  // `inputs` has an entry for each node, which only Input nodes fill. The graph outlives this object.
  FiniteDifferences(const Graph& graph, NodeId loss, std::vector<reference::Array> inputs);

  double loss() const { return base_[loss_][0].real; }
  const reference::Array& value(NodeId id) const { return base_[id]; }
  double work() const { return work_; }  // Of one evaluation, in elementwise operations.

  CentralDifference at(NodeId param, int64_t index, double step) const;
  // Further nodes, such as gradients. With `as_f32`, every f32 or narrower value on the way is rounded to f32.
  std::vector<reference::Array> evaluate(const std::vector<NodeId>& wanted, bool as_f32) const;
  // The first of the user's nodes whose own gradient disagrees with the difference, or kNoNode.
  NodeId first_wrong_rule(const CentralDifference& difference) const;

 private:
  struct Run {
    std::vector<reference::Array> values;  // Of the nodes that are in no loop.
    // For each node, a digest of the pieces that its elements are in, over all its passes.
    std::vector<uint64_t> pieces;
  };

  bool is_kept(NodeId id) const { return needed_[id] && scopes_.of(id) == kNoNode && !graph_[id].is<prim::LoopEnd>(); }
  // Computes the nodes that are `changed`, and takes the rest from `known`.
  Run run(std::vector<reference::Array> known, const std::vector<bool>& changed) const;
  // Each node's value with the element moved. Those that do not change share the base's.
  std::vector<reference::Array> moved(NodeId param, int64_t index, double step, bool& branches) const;

  const Graph& graph_;
  NodeId loss_;
  LoopScopes scopes_;
  std::vector<bool> needed_;
  std::vector<reference::Array> base_;
  std::vector<uint64_t> base_pieces_;
  mutable std::unordered_map<NodeId, std::vector<reference::Array>> held_;  // By stop_gradient, in each pass.
  double work_ = 0;
};

}  // namespace gradc::diagnose
