#include "compiler/roots.h"

#include <algorithm>

#include "graph/loops.h"
#include "graph/views.h"

namespace gradc::compiler {
namespace {

// Bounds the nodes inlined into one root, counted as a tree. Fusion joins the pieces again, up to its own limits.
constexpr int kLargestTree = 48;
// How many cheap steps are computed again rather than stored.
constexpr int kRecomputedSteps = 3;
// Below this, repeating a costly function under a broadcast is cheaper than another kernel.
constexpr int64_t kSmallBroadcast = int64_t{1} << 14;

// A pass over tensors this small waits on its barriers, so work is done again if that spares a wave.
constexpr int64_t kSmallInLoop = int64_t{1} << 15;
constexpr int kLargestTreeInLoop = 192;

bool can_inline(const Node& node) { return traits_of(node).lowered == Lowered::Inline; }

bool converts_to_bytes(const Node& node) {
  return node.is<prim::Convert>() && (node.dtype == DType::U8 || node.dtype == DType::I8);
}

// A node, and all that is inlined along with it.
struct InlinedTree {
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
      : graph_(program.graph),
        target_(target),
        scopes_(graph_),
        roots_(graph_.size()),
        is_operand_(graph_.size()),
        users_(graph_.size()),
        trees_(graph_.size()) {
    for (const NodeId result : results_of(program)) store(result);
  }

  std::vector<bool> run(bool fusing) && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (!can_inline(node) || (!fusing && !node.args.empty() && !is_view(node) && !is_packed(id))) store(id);
      store_operands(node);
      store_invariants(id);
      for (const NodeId arg : node.args) ++users_[arg];
    }
    for (NodeId id = 0; id < graph_.size(); ++id) measure_tree(id);
    store_shared();
    return std::move(roots_);
  }

 private:
  void store(NodeId id) {
    id = behind_reshapes(graph_, id);
    roots_[id] = !is_resident(graph_[id]);
  }

  bool is_stored(NodeId id) const { return roots_[id] || is_resident(graph_[id]); }

  bool is_packed(NodeId id) const { return graph_[id].is<prim::Dequantise>(); }

  bool waits_on_barriers(NodeId id) const {
    return target_.overlaps_kernels && scopes_.of(id) != kNoNode && graph_[id].size() <= kSmallInLoop;
  }

  bool repeats(const Node& node) const {
    return node.is<prim::View>() && node.size() >= 2 * graph_[node.args[0]].size() && !view_pads(graph_, node);
  }

  void store_operands(const Node& node) {
    const auto sees_through = [&](const Node& operand) {
      const auto* view = operand.as<prim::View>();
      if (view == nullptr) return shares_memory(operand);
      return !view_pads(graph_, operand) || (takes_guards(target_, node) && view->fill.real == 0);
    };
    switch (traits_of(node).reads) {
      case Reads::Values: return;
      case Reads::Table: {
        const auto* blocks = graph_[behind_reshapes(graph_, node.args[0])].as<prim::Dequantise>();
        if (blocks == nullptr || node.shape.back() % traits_of(blocks->format).elements != 0) store(node.args[0]);
        return;
      }
      case Reads::Update:
        for (const NodeId arg : std::span(node.args).subspan(1)) store(arg);
        return;
      case Reads::Stored:
        for (const NodeId arg : node.args) store(arg);
        return;
      case Reads::Strided:
        for (NodeId arg : node.args) {
          for (; sees_through(graph_[arg]); arg = graph_[arg].args[0]) is_operand_[arg] = true;
          if (!is_packed(arg) || !node.is<prim::Contract>()) store(arg);
        }
    }
  }

  // What a loop reads from outside is computed once, and not in each pass.
  void store_invariants(NodeId id) {
    for (const NodeId arg : graph_[id].args) {
      const NodeId source = beneath_views(graph_, arg);
      const bool is_computed = !graph_[source].args.empty() && !is_packed(source);
      if (scopes_.of(source) != scopes_.of(id) && !is_view(graph_[id]) && is_computed) store(source);
    }
  }

  InlinedTree tree_seen_by_user(NodeId id) const {
    InlinedTree tree = trees_[id];
    const Node& node = graph_[id];
    if (is_stored(id)) {
      const bool is_product = node.is<prim::Contract>() || (converts_to_bytes(node) && tree.follows_product);
      tree = {1, false, true, node.is<prim::Reduce>(), is_product, is_resident(node) ? 0 : kLargestTree};
    }
    if (users_[id] > 1) tree.steps_from_stored = 0;
    return tree;
  }

  bool only_permutes(const Node& view) const {
    return view.size() == graph_[view.args[0]].size() && !view_pads(graph_, view);
  }

  NodeId beneath_transposes(NodeId id) const {
    while (!roots_[id] && graph_[id].is<prim::View>() && only_permutes(graph_[id]))
      id = behind_reshapes(graph_, graph_[id].args[0]);
    return id;
  }

  // Work that a product's epilogue would do once must not move behind padding or overlapping windows. And where guards
  // are dear, padding is written out before many windows read it.
  void store_before_windows(const Node& view) {
    const NodeId source = behind_reshapes(graph_, view.args[0]);
    const Node& operand = graph_[source];
    const NodeId work = beneath_transposes(source);
    const bool is_epilogue = graph_[work].is<prim::Map>() && trees_[work].follows_product;
    const bool is_padding = operand.is<prim::View>() && view_pads(graph_, operand);
    if (is_epilogue && (repeats(view) || view_pads(graph_, view))) store(work);
    if (is_padding && repeats(view) && !target_.guards_in_contractions && !is_operand_[source]) store(source);
  }

  void measure_tree(NodeId id) {
    const Node& node = graph_[id];
    if (!can_inline(node)) return;
    if (repeats(node)) {
      const InlinedTree& repeated = trees_[node.args[0]];
      if (repeated.follows_reduction || (repeated.costly && node.size() >= kSmallBroadcast)) store(node.args[0]);
    }
    if (node.is<prim::View>()) store_before_windows(node);
    const auto* map = node.as<prim::Map>();
    InlinedTree tree{.costly = traits_of(node).is_costly || (map != nullptr && is_costly(map->function))};
    NodeId full_operand = kNoNode;
    bool is_cheap_step = !tree.costly;
    for (const NodeId arg : node.args) {
      const InlinedTree operand = tree_seen_by_user(arg);
      const bool is_inlined = !is_stored(behind_reshapes(graph_, arg));
      tree.size += is_inlined ? operand.size : 1;
      tree.costly |= is_inlined && operand.costly;
      tree.reads_memory |= operand.reads_memory;
      tree.follows_reduction |= operand.follows_reduction && !repeats(node);
      tree.follows_product |= operand.follows_product && (!node.is<prim::View>() || only_permutes(node));
      if (!operand.reads_memory || repeats(graph_[arg]) || arg == full_operand) continue;
      is_cheap_step &= full_operand == kNoNode;
      full_operand = arg;
    }
    if (is_cheap_step && full_operand != kNoNode) {
      tree.steps_from_stored = tree_seen_by_user(full_operand).steps_from_stored + (map != nullptr ? 1 : 0);
    }
    trees_[id] = tree;
    // Quantised sums take a quarter of the memory, so whatever cannot join the product reads those.
    if (converts_to_bytes(node) && tree.follows_product) store(id);
    if (tree.size > (waits_on_barriers(id) ? kLargestTreeInLoop : kLargestTree)) store(id);
  }

  bool is_free(NodeId id) const {
    const Node& node = graph_[id];
    const bool widens = node.is<prim::Convert>() && compute_type(graph_[node.args[0]].dtype) == node.dtype;
    return is_view(node) || widens || is_packed(id) || (!trees_[id].reads_memory && !trees_[id].costly);
  }

  // From the results back, finds the one root that each inlined node belongs to, if there is just one.
  void store_shared() {
    constexpr NodeId kShared = -2;
    std::vector<NodeId> owner(graph_.size(), kNoNode);
    std::vector<int> recomputed(graph_.size());
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      if (owner[id] == kShared && !is_stored(id) && !is_free(id) && !waits_on_barriers(id)) {
        const bool is_cheap = node.is<prim::Map>() && recomputed[id] + trees_[id].steps_from_stored <= kRecomputedSteps;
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
  LoopScopes scopes_;
  std::vector<bool> roots_;
  std::vector<bool> is_operand_;  // Of the views that a product or attention reads through.
  std::vector<int> users_;
  std::vector<InlinedTree> trees_;
};

}  // namespace

std::vector<bool> choose_roots(const Program& program, const Target& target, bool fusing) {
  return RootChooser(program, target).run(fusing);
}

}  // namespace gradc::compiler
