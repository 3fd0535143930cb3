#include "compiler/roots.h"

#include <algorithm>

#include "compiler/rewrite.h"
#include "graph/views.h"

namespace gradc {
namespace {

// Bounds the nodes inlined into one root, counted as a tree. Fusion joins the pieces again, up to its own limits.
constexpr int kLargestTree = 48;
// How many cheap steps are computed again rather than stored.
constexpr int kRecomputedSteps = 3;
// Below this, repeating a costly function under a broadcast is cheaper than another kernel.
constexpr int64_t kSmallBroadcast = int64_t{1} << 14;

bool moves_data(const Node& node) { return node.is<prim::View>() || node.is<prim::Reshape>(); }

bool can_inline(const Node& node) {
  return moves_data(node) || node.is<prim::Map>() || node.is<prim::Convert>() || node.is<prim::Gather>() ||
         node.is<prim::Fill>() || node.is<prim::Iota>();
}

// What is inlined along with a node.
struct Cone {
  int size = 1;
  bool costly = false;
  bool reads_memory = false;
  bool follows_reduction = false;        // With no broadcast between, so it can join that kernel for nothing.
  bool follows_product = false;          // Likewise.
  int steps_from_stored = kLargestTree;  // Cheap steps from one tensor that is stored whatever happens.
};

class RootChooser {
 public:
  RootChooser(const Program& program, const Target& target)
      : graph_(program.graph), target_(target), roots_(graph_.size()), users_(graph_.size()), cones_(graph_.size()) {
    for (const NodeId result : results_of(program)) store(result);
  }

  std::vector<bool> run(bool fusing) && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (!can_inline(node) || (!fusing && !node.args.empty() && !moves_data(node))) store(id);
      store_operands(node);
      for (const NodeId arg : node.args) ++users_[arg];
    }
    for (NodeId id = 0; id < graph_.size(); ++id) measure_cone(id);
    store_shared();
    return std::move(roots_);
  }

 private:
  void store(NodeId id) {
    id = behind_reshapes(graph_, id);
    roots_[id] = !is_resident(graph_[id]);
  }

  bool is_stored(NodeId id) const { return roots_[id] || is_resident(graph_[id]); }

  bool repeats(const Node& node) const {
    return node.is<prim::View>() && node.size() >= 2 * graph_[node.args[0]].size() && !view_pads(graph_, node);
  }

  void store_operands(const Node& node) {
    if (node.is<prim::Gather>() || node.is<prim::Scan>()) store(node.args[0]);
    const bool reads_strided = node.is<prim::Contract>() || node.is<prim::Scatter>() || node.is<prim::Attention>() ||
                               node.is<prim::AttentionBack>();
    const auto sees_through = [&](const Node& operand) {
      const auto* view = operand.as<prim::View>();
      if (view == nullptr) return operand.is<prim::Reshape>();
      return !view_pads(graph_, operand) || (node.is<prim::Contract>() && can_guard(target_, *view));
    };
    for (NodeId arg : node.args) {
      if (reads_strided) {
        while (sees_through(graph_[arg])) arg = graph_[arg].args[0];
        store(arg);
      }
      // An update may be cancelled, and overwrites what the backward pass reads, so nothing is inlined into it.
      const Node& operand = graph_[behind_reshapes(graph_, arg)];
      if (node.origin.phase == Phase::Update && operand.origin.phase != Phase::Update && !operand.args.empty()) {
        store(arg);
      }
    }
  }

  Cone cone_seen_by_user(NodeId id) const {
    Cone cone = cones_[id];
    const Node& node = graph_[id];
    if (is_stored(id)) {
      cone = {1, false, true, node.is<prim::Reduce>(), node.is<prim::Contract>(), is_resident(node) ? 0 : kLargestTree};
    }
    if (users_[id] > 1) cone.steps_from_stored = 0;
    return cone;
  }

  bool only_permutes(const Node& view) const {
    return view.size() == graph_[view.args[0]].size() && !view_pads(graph_, view);
  }

  // Work that a product's epilogue would do once must not move behind padding or overlapping windows. And where guards
  // are dear, padding is written out before many windows read it.
  void store_before_windows(const Node& view) {
    const NodeId source = behind_reshapes(graph_, view.args[0]);
    const Node& operand = graph_[source];
    const bool is_epilogue = operand.is<prim::Map>() && cones_[source].follows_product;
    const bool is_padding = operand.is<prim::View>() && view_pads(graph_, operand);
    if (is_epilogue && (repeats(view) || view_pads(graph_, view))) store(source);
    if (is_padding && repeats(view) && !target_.guards_in_contractions) store(source);
  }

  void measure_cone(NodeId id) {
    const Node& node = graph_[id];
    if (!can_inline(node)) return;
    if (repeats(node)) {
      const Cone& repeated = cones_[node.args[0]];
      if (repeated.follows_reduction || (repeated.costly && node.size() >= kSmallBroadcast)) store(node.args[0]);
    }
    if (node.is<prim::View>()) store_before_windows(node);
    const auto* map = node.as<prim::Map>();
    Cone cone{.costly = node.is<prim::Gather>() || (map != nullptr && is_costly(map->function))};
    NodeId full_operand = kNoNode;
    bool is_cheap_step = !cone.costly;
    for (const NodeId arg : node.args) {
      const Cone operand = cone_seen_by_user(arg);
      const bool is_inlined = !is_stored(behind_reshapes(graph_, arg));
      cone.size += is_inlined ? operand.size : 1;
      cone.costly |= is_inlined && operand.costly;
      cone.reads_memory |= operand.reads_memory;
      cone.follows_reduction |= operand.follows_reduction && !repeats(node);
      cone.follows_product |= operand.follows_product && (!node.is<prim::View>() || only_permutes(node));
      if (!operand.reads_memory || repeats(graph_[arg]) || arg == full_operand) continue;
      is_cheap_step &= full_operand == kNoNode;
      full_operand = arg;
    }
    if (is_cheap_step && full_operand != kNoNode) {
      cone.steps_from_stored = cone_seen_by_user(full_operand).steps_from_stored + (map != nullptr ? 1 : 0);
    }
    cones_[id] = cone;
    if (cone.size > kLargestTree) store(id);
  }

  bool is_free(NodeId id) const {
    const Node& node = graph_[id];
    const bool widens = node.is<prim::Convert>() && compute_type(graph_[node.args[0]].dtype) == node.dtype;
    return moves_data(node) || widens || (!cones_[id].reads_memory && !cones_[id].costly);
  }

  // From the results back, finds the one root that each inlined node belongs to, if there is just one.
  void store_shared() {
    constexpr NodeId kShared = -2;
    std::vector<NodeId> owner(graph_.size(), kNoNode);
    std::vector<int> recomputed(graph_.size());
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      if (owner[id] == kShared && !is_stored(id) && !is_free(id)) {
        const bool is_cheap = node.is<prim::Map>() && recomputed[id] + cones_[id].steps_from_stored <= kRecomputedSteps;
        if (!is_cheap) store(id);
        ++recomputed[id];
      }
      const NodeId own = roots_[id] ? id : owner[id];
      for (const NodeId arg : node.args) {
        owner[arg] = owner[arg] == kNoNode || owner[arg] == own ? own : kShared;
        if (!roots_[id]) recomputed[arg] = std::max(recomputed[arg], recomputed[id]);
      }
    }
  }

  const Graph& graph_;
  const Target& target_;
  std::vector<bool> roots_;
  std::vector<int> users_;
  std::vector<Cone> cones_;
};

}  // namespace

std::vector<bool> choose_roots(const Program& program, const Target& target, bool fusing) {
  return RootChooser(program, target).run(fusing);
}

}  // namespace gradc
