// Within each scope, a node's stage is the longest chain of loops that it waits for. The nodes of a stage come first,
// and then the loops that need nothing later. Those do not depend on each other, so any with the same passes become
// one.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "graph/loops.h"
#include "graph/views.h"

namespace gradc::compiler {
namespace {

struct Stage {
  std::vector<NodeId> nodes;
  std::vector<NodeId> loops;  // By their ends.
};

int64_t aligned_row(const Node& rows) {
  return round_up(rows.size() / rows.shape[0], kLeastAlignment / size_of(rows.dtype));
}

class LoopArranger {
 public:
  explicit LoopArranger(const Program& program)
      : old_(program.graph),
        scopes_(old_),
        result_{{}, program.slots, program.outputs, program.commits},
        graph_(result_.graph),
        new_(old_.size()) {
    graph_.sources = old_.sources;
    find_stages();
  }

  Program run() && {
    add_scope(kNoNode);
    const auto fixed = [&](NodeId& result) {
      const auto scope = graph_.with_origin(old_[result].origin);
      const bool moves = old_[behind_reshapes(old_, result)].is<prim::Last>();
      result = (moves ? alias(new_[result]) : new_[result]).id();
    };
    std::ranges::for_each(result_.outputs, fixed);
    for (Commit& commit : result_.commits) fixed(commit.value);
    return std::move(result_);
  }

 private:
  void find_stages() {
    std::vector<size_t> stages(old_.size());  // For a Loop node, that of the loop in the scope around it.
    for (NodeId id = 0; id < old_.size(); ++id) {
      const Node& node = old_[id];
      if (is_given_by_loop(node) && !node.is<prim::Loop>() && !node.is<prim::LoopEnd>())
        own_nodes_[node.args[1]].push_back(id);
    }
    // Work in `scope` waits for `arg`. If that is outside, the whole loop does.
    const auto wait_for = [&](NodeId arg, NodeId id, NodeId scope) {
      if (old_[arg].is<prim::Loop>()) return;
      const NodeId inner = scopes_.child_of(scopes_.of(arg), scope);
      const NodeId waiting = inner != kNoNode ? inner : id;
      if (waiting != kNoNode) stages[waiting] = std::max(stages[waiting], stages[arg]);
    };
    for (NodeId id = 0; id < old_.size(); ++id) {
      const Node& node = old_[id];
      if (leaves_loop(node)) {
        stages[id] = stages[node.args[1]];
      } else if (node.is<prim::LoopEnd>()) {
        const NodeId loop = node.args[0];
        for (const NodeId arg : node.args) wait_for(arg, kNoNode, loop);
        for (const NodeId exit : own_nodes_[id]) wait_for(old_[exit].args[0], kNoNode, loop);
        stages[id] = stages[loop] + 1;
      } else {
        for (const NodeId arg : node.args) wait_for(arg, id, scopes_.of(id));
      }
    }
    for (NodeId id = 0; id < old_.size(); ++id) {
      const Node& node = old_[id];
      if (node.is<prim::LoopEnd>()) {
        stages_[scopes_.of(id)][stages[node.args[0]]].loops.push_back(id);
      } else if (!is_given_by_loop(node)) {
        stages_[scopes_.of(id)][stages[id]].nodes.push_back(id);
      }
    }
  }

  void add_scope(NodeId scope) {
    for (const auto& [number, stage] : stages_[scope]) {
      for (const NodeId id : stage.nodes) {
        std::vector<Value> args;
        for (const NodeId arg : old_[id].args) args.push_back(new_[arg]);
        new_[id] = rebuild(graph_, old_[id], args);
      }
      std::vector<std::vector<NodeId>> groups;
      std::map<std::pair<int64_t, bool>, size_t> group_of;
      for (const NodeId end : stage.loops) {
        const prim::Loop& loop = loop_ended_by(old_, old_[end]);
        const size_t group = loop.is_counted
                                 ? groups.size()
                                 : group_of.try_emplace({loop.steps, loop.counts_down}, groups.size()).first->second;
        if (group == groups.size()) groups.emplace_back();
        groups[group].push_back(end);
      }
      for (const std::vector<NodeId>& ends : groups) add_loop(ends, scope);
    }
  }

  // A new node that is computed in each pass of `scope`.
  Value copy_in(NodeId scope, Value x) {
    return alias(scope == kNoNode ? x : make_node(prim::Captured{}, {x, new_[scope]}, x.dtype(), x.shape()));
  }

  // The node itself, unless its kernel is not in the loop, or already writes it to another place.
  Value with_own_place(NodeId loop, NodeId id) {
    const NodeId base = behind_reshapes(old_, id);
    const bool is_free = scopes_.of(base) == loop && !is_given_by_loop(old_[base]) && placed_.insert(base).second;
    return is_free ? new_[id] : copy_in(loop, new_[id]);
  }

  Value aligned_rows(NodeId sequence) {
    const Node& node = old_[sequence];
    const int64_t row = node.size() / node.shape[0];
    const auto stack = padded_.find(behind_reshapes(old_, sequence));
    if (stack != padded_.end() && stack->second.dim(0) == node.shape[0]) return stack->second;
    if (aligned_row(node) == row || node.shape[0] == 1) return new_[sequence];
    return pad(reshape(new_[sequence], {node.shape[0], row}), {{0, aligned_row(node) - row}});
  }

  static Shape stored_shape(const Node& stack) {
    const bool is_aligned = stack.shape[0] == 1 || aligned_row(stack) * stack.shape[0] == stack.size();
    return is_aligned ? stack.shape : Shape{stack.shape[0], aligned_row(stack)};
  }

  std::vector<NodeId> own_nodes(const std::vector<NodeId>& ends, bool are_exits) {
    std::vector<NodeId> nodes;
    for (const NodeId end : ends)
      std::ranges::copy(own_nodes_[are_exits ? end : old_[end].args[0]], std::back_inserter(nodes));
    return nodes;
  }

  void add_loop(const std::vector<NodeId>& ends, NodeId scope) {
    const Node& first_end = old_[ends[0]];
    const Node& header = old_[first_end.args[0]];
    const bool is_counted = header.as<prim::Loop>()->is_counted;
    const std::vector<NodeId> arguments = own_nodes(ends, false);
    const std::vector<NodeId> exits = own_nodes(ends, true);
    const auto labelled = graph_.with_origin(header.origin);

    std::map<NodeId, Value> before;  // What each of those nodes needs in memory before the loop begins.
    for (const NodeId id : arguments) {
      const NodeId from = old_[id].args[0];
      before[id] = old_[id].is<prim::Carried>() ? copy_in(scope, new_[from]) : aligned_rows(from);
    }
    for (const NodeId id : exits) {
      const Node& exit = old_[id];
      if (exit.is<prim::Stack>() && (is_counted || stored_shape(exit) != exit.shape || exit.args.size() > 2))
        before[id] = copy_in(scope, fill(graph_, exit.dtype, stored_shape(exit), {}));
    }
    std::vector<Value> args;
    if (is_counted) args.push_back(copy_in(scope, new_[header.args[0]]));
    if (scope != kNoNode) args.push_back(new_[scope]);
    const Value loop = rebuild(graph_, header, args);
    for (const NodeId end : ends) new_[old_[end].args[0]] = loop;
    for (const NodeId id : arguments) new_[id] = rebuild(graph_, old_[id], {before[id], loop});
    for (const NodeId end : ends) add_scope(old_[end].args[0]);

    args = {loop};
    if (first_end.as<prim::LoopEnd>()->has_condition)
      args.push_back(copy_in(first_end.args[0], new_[first_end.args[1]]));
    for (const NodeId end : ends) {
      for (const auto [carried, next] : carried_by(old_[end]))
        args.insert(args.end(), {new_[carried], with_own_place(old_[end].args[0], next)});
    }
    std::map<NodeId, Value> rows;
    for (const NodeId id : exits) {
      if (old_[id].is<prim::Stack>()) rows[id] = with_own_place(old_[old_[id].args[1]].args[0], old_[id].args[0]);
    }
    const Value end = rebuild(graph_, first_end, args);
    for (const NodeId id : ends) new_[id] = end;
    for (const NodeId id : exits) {
      Node exit = old_[id];
      args = {rows.contains(id) ? rows[id] : new_[exit.args[0]], end};
      if (before.contains(id)) args.push_back(before[id]);
      if (exit.is<prim::Stack>()) exit.shape = stored_shape(exit);
      new_[id] = rebuild(graph_, exit, args);
    }
    for (const NodeId id : exits) {
      const Node& exit = old_[id];
      if (new_[id].shape() == exit.shape) continue;
      const auto own_label = graph_.with_origin(exit.origin);
      padded_[id] = new_[id];
      new_[id] = reshape(slice(new_[id], 1, 0, exit.size() / exit.shape[0]), exit.shape);
    }
  }

  const Graph& old_;
  LoopScopes scopes_;
  Program result_;
  Graph& graph_;
  std::vector<Value> new_;
  std::map<NodeId, std::map<size_t, Stage>> stages_;  // By scope.
  std::map<NodeId, std::vector<NodeId>> own_nodes_;   // The arguments of each Loop, and the exits of each LoopEnd.
  std::unordered_set<NodeId> placed_;
  std::map<NodeId, Value> padded_;  // Stacks, as they are stored.
};

}  // namespace

void arrange_loops(Program& program) {
  if (!any_node(program.graph, [](const Node& node) { return node.is<prim::Loop>(); })) return;
  const Program arranged = LoopArranger(program).run();
  program = rewrite(
      arranged,
      [&](Graph& graph, NodeId id, const std::vector<Value>& args) { return rebuild(graph, arranged.graph[id], args); },
      [](const Node& node) { return std::span<const NodeId>(node.args); });
}

}  // namespace gradc::compiler
