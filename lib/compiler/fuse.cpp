// Groups a program's nodes into kernels:
//
//   h = relu(linear(x, w, b)); y = softmax(h)   ->   a contraction with an epilogue, and a row kernel
//
// Roots are taken in order, and each tries to join the kernels that it reads from. A join holds if the roots can be
// lowered together and no kernel would have to move past one that reads it.
#include "compiler/passes.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/lower.h"
#include "compiler/roots.h"
#include "support/error.h"

namespace gradc::compiler {
namespace {

// Past these a kernel spills its registers or its L1 tile, and gains nothing from growing.
constexpr size_t kMostRoots = 24;
constexpr size_t kMostInstructions = 160;
constexpr size_t kMostLoads = 16;

// A group's index is its place in the order of kernels.
using GroupId = int32_t;
constexpr GroupId kNoGroup = -1;
constexpr GroupId kManyGroups = -2;

struct Group {
  std::vector<NodeId> roots{};    // Empty once it has joined another.
  std::vector<LoopNest> nests{};  // One, or one for each part of a concat.
  std::optional<Kernel> whole{};
  std::vector<NodeId> loads{};
  NodeId reader = kNoNode;  // A root of the one other group that reads this one.
  bool has_many_readers = false;
  int32_t stretch = 0;  // Goes up at each marker of a loop, and after it. No kernel leaves its stretch.
};

std::unordered_map<NodeId, std::vector<NodeId>> results_by_kernel(Graph& graph) {
  std::unordered_map<NodeId, std::vector<NodeId>> results;
  const NodeId end = graph.size();
  for (NodeId id = 0; id < end; ++id) {
    if (graph[id].is<prim::Result>()) results[graph[id].args[0]].push_back(id);
  }
  for (NodeId id = 0; id < end; ++id) {
    if (!graph[id].is<prim::AttentionBack>()) continue;
    const auto scope = graph.with_origin(graph[id].origin);
    for (const size_t index : {prim::AttentionBack::kK, prim::AttentionBack::kV}) {
      const auto is_it = [&](NodeId result) { return graph[result].as<prim::Result>()->index == index; };
      if (std::ranges::any_of(results[id], is_it)) continue;
      results[id].push_back(graph.add(prim::Result{index}, {id}, DType::F32, graph[graph[id].args[index]].shape));
    }
  }
  return results;
}

class Fuser {
 public:
  Fuser(Program& program, const Target& target, bool fusing)
      : results_(results_by_kernel(program.graph)),
        program_(program),
        graph_(program.graph),
        fusing_(fusing),
        is_stored_(graph_.size()),
        group_of_(graph_.size(), kNoGroup),
        context_{graph_, target, is_stored_, buffers_} {}

  FusedKernels run() && {
    const std::vector<bool> roots = choose_roots(program_, context_.target, fusing_);
    int32_t stretch = 0;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const bool is_marker = graph_[id].is<prim::Loop>() || graph_[id].is<prim::LoopEnd>();
      stretches_.push_back(stretch + (is_marker ? 1 : 0));
      stretch += is_marker ? 2 : 0;
      if (is_resident(graph_[id])) is_stored_[id] = true;
      if (roots[id] && !is_stored_[id] && graph_[id].size() > 0) place(id);
    }

    std::vector<bool> is_loaded(graph_.size());
    for (const NodeId result : results_of(program_)) is_loaded[behind_reshapes(graph_, result)] = true;
    for (const Group& group : groups_) {
      for (const NodeId load : group.loads) is_loaded[load] = true;
    }
    std::vector<Kernel> kernels;
    // A blocker from before a loop was placed while the loop was.
    std::ranges::stable_sort(groups_, {}, &Group::stretch);
    for (Group& group : groups_) {
      if (group.whole) kernels.push_back(std::move(*group.whole));
      // A root can end up unread, when a later one that stood for it was stored instead.
      if (std::ranges::none_of(group.roots, [&](NodeId root) -> bool { return is_loaded[root]; })) continue;
      for (LoopNest& nest : group.nests) kernels.push_back(finish_kernel(std::move(nest), buffers_, is_loaded));
    }
    return {std::move(kernels), std::move(buffers_)};
  }

 private:
  // Retries `lower`, each time after giving the node that blocked it a kernel of its own.
  template <class Lower>
  auto unblocked(Lower lower) {
    while (true) {
      auto attempt = lower();
      if (attempt.result) return std::move(*attempt.result);
      ensure(attempt.blocker != kNoNode && !is_stored_[attempt.blocker], "a root on its own can be lowered");
      place(attempt.blocker);
    }
  }

  void add_loads(const LoopNest& nest, std::vector<NodeId>& loads) const {
    for (const Access& operand : nest.operands) loads.push_back(buffers_.node_in(operand.buffer));
    for (const Instruction& instruction : nest.body.code) {
      if (const Access* source = instruction.source()) loads.push_back(buffers_.node_in(source->buffer));
    }
  }

  Kernel marker_of(NodeId id) {
    const NodeId header = graph_[id].is<prim::Loop>() ? id : graph_[id].args[0];
    return lower_marker(context_, id, loops_.try_emplace(header, loops_.size()).first->second);
  }

  Group lower_alone(NodeId id) {
    const Node& node = graph_[id];
    Group group{.roots = {id}, .stretch = stretches_[id]};
    if (traits_of(node).lowered == Lowered::Whole || is_given_by_loop(node)) {
      group.whole =
          is_given_by_loop(node) ? marker_of(id) : unblocked([&] { return lower_whole(context_, id, results_[id]); });
      group.roots = group.whole->nodes;
      group.loads = buffers_.nodes_in(buffers_read(*group.whole));
    } else if (const auto* concat = node.as<prim::Concat>()) {
      int64_t start = 0;
      for (const NodeId part : node.args) {
        group.nests.push_back(unblocked([&] { return lower_part(context_, id, part, concat->axis, start); }));
        start += graph_[part].shape[concat->axis];
      }
    } else if (const auto* update = node.as<prim::UpdateSlice>()) {
      using enum prim::UpdateSlice::Operand;
      group.nests.push_back(unblocked([&] { return lower_part(context_, id, node.args[kUpdate], update->axis, 0); }));
      std::vector<BufferId> stored;
      for (const NodeId arg : std::span(node.args).subspan(kBase))
        stored.push_back(buffers_.of(group.loads.emplace_back(behind_reshapes(graph_, arg))));
      group.nests[0].update = {stored[0],
                               stored[1],
                               contiguous_strides(node.shape)[update->axis] * size_of(node.dtype),
                               {stored.begin() + 2, stored.end()}};
    } else {
      group.nests.push_back(unblocked([&] { return lower_roots(context_, {id}); }));
    }
    for (const LoopNest& nest : group.nests) add_loads(nest, group.loads);
    return group;
  }

  void place(NodeId id) {
    Group alone = lower_alone(id);
    groups_.push_back(std::move(alone));
    GroupId own = static_cast<GroupId>(groups_.size()) - 1;
    for (const NodeId root : groups_[own].roots) {
      is_stored_[root] = true;
      group_of_[root] = own;
    }
    if (fusing_ && can_grow(groups_[own])) {
      for (const GroupId producer : producers_of(groups_[own])) own = try_join(producer, own);
    }
    for (const GroupId producer : producers_of(groups_[own])) {
      Group& group = groups_[producer];
      group.has_many_readers |= group.reader != kNoNode && group_of_[group.reader] != own;
      group.reader = id;
    }
  }

  // The latest first.
  std::vector<GroupId> producers_of(const Group& group) const {
    std::vector<GroupId> producers;
    for (const NodeId load : group.loads) {
      if (group_of_[load] != kNoGroup) producers.push_back(group_of_[load]);
    }
    std::ranges::sort(producers, std::greater{});
    producers.erase(std::unique(producers.begin(), producers.end()), producers.end());
    return producers;
  }

  GroupId reader_of(GroupId id) const {
    const Group& group = groups_[id];
    if (group.has_many_readers) return kManyGroups;
    return group.reader == kNoNode || group_of_[group.reader] == id ? kNoGroup : group_of_[group.reader];
  }

  bool can_grow(const Group& group) const {
    return !group.whole && !graph_[group.roots[0]].is<prim::Concat>() && !group.nests[0].update;
  }

  // Whether the group reduces across axes that are not innermost, as a bias gradient does.
  bool sums_columns(const Group& group) const {
    return std::ranges::any_of(group.roots, [&](NodeId root) {
      const auto* reduction = graph_[root].as<prim::Reduce>();
      return reduction != nullptr && element_count(std::span(graph_[root].shape).subspan(reduction->axes[0])) > 1;
    });
  }

  // Whether the reader takes a value of the producer's through a prim::Materialize.
  bool must_stay_apart(GroupId producer, const Group& reader) const {
    const auto is_materialized = [&](NodeId arg) {
      while (graph_[arg].is<prim::Reshape>()) arg = graph_[arg].args[0];
      return graph_[arg].is<prim::Materialize>() && group_of_[behind_reshapes(graph_, arg)] == producer;
    };
    return std::ranges::any_of(reader.nests[0].nodes,
                               [&](NodeId id) { return std::ranges::any_of(graph_[id].args, is_materialized); });
  }

  bool is_worth_trying(const Group& producer, const Group& reader) const {
    if (producer.stretch != reader.stretch) return false;
    if (!can_grow(producer) || producer.roots.size() + reader.roots.size() > kMostRoots) return false;
    const LoopNest& first = producer.nests[0];
    const LoopNest& second = reader.nests[0];
    const bool both_sum = first.space.groups() > 1 && second.space.groups() > 1;
    if (both_sum && (!first.operands.empty() || !second.operands.empty())) return false;
    // A map would lose its order through memory, and most of its parallel work.
    return first.space.groups() > 1 || !sums_columns(reader);
  }

  // A total of inputs alone, such as a count of labels, can run beside the first kernels. Moved down to its first
  // reader, it would keep its later ones from joining anything in between.
  bool should_stay_early(const Group& group) const {
    const Node& first = graph_[group.roots[0]];
    return context_.target.overlaps_kernels && first.is<prim::Reduce>() && first.size() == 1 &&
           producers_of(group).empty();
  }

  // Returns the group that the reader's roots are in afterwards.
  GroupId try_join(GroupId producer, GroupId reader) {
    if (!is_worth_trying(groups_[producer], groups_[reader]) || must_stay_apart(producer, groups_[reader]))
      return reader;
    // Either the reader moves up to its latest producer, or a producer that nothing else reads moves down.
    const bool moves_up = reader_of(reader) == kNoGroup && producers_of(groups_[reader]).front() == producer;
    if (!moves_up && reader_of(producer) != kNoGroup && reader_of(producer) != reader) return reader;
    if (!moves_up && should_stay_early(groups_[producer])) return reader;
    const GroupId kept = moves_up ? producer : reader;

    std::vector<NodeId> roots;
    std::ranges::merge(groups_[producer].roots, groups_[reader].roots, std::back_inserter(roots));
    Attempt<LoopNest> attempt = lower_roots(context_, roots);
    if (!attempt.result || attempt.result->body.code.size() > kMostInstructions) return reader;
    std::vector<NodeId> loads;
    add_loads(*attempt.result, loads);
    if (loads.size() > kMostLoads || std::ranges::any_of(loads, [&](NodeId load) { return group_of_[load] >= kept; })) {
      return reader;
    }

    groups_[moves_up ? reader : producer] = {};
    for (const NodeId root : roots) group_of_[root] = kept;
    Group& joined = groups_[kept];
    joined.roots = std::move(roots);
    joined.nests[0] = std::move(*attempt.result);
    joined.loads = std::move(loads);
    return kept;
  }

  std::unordered_map<NodeId, std::vector<NodeId>> results_;
  const Program& program_;
  const Graph& graph_;
  bool fusing_;
  std::vector<bool> is_stored_;
  std::vector<GroupId> group_of_;
  std::vector<Group> groups_;
  std::vector<int32_t> stretches_;
  std::unordered_map<NodeId, LoopId> loops_;
  VirtualBuffers buffers_;
  LoweringContext context_;
};

}  // namespace

FusedKernels fuse(Program& program, const Target& target, bool fusing) { return Fuser(program, target, fusing).run(); }

}  // namespace gradc::compiler
