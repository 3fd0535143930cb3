#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "graph/views.h"

namespace gradc::compiler {
namespace {

using prim::UpdateSlice;

Value updated_copy(const std::vector<Value>& args, size_t axis) {
  const Value update = args[UpdateSlice::kUpdate];
  const Value base = args[UpdateSlice::kBase];
  const Value place = positions_along(base, axis);
  const Value own = place - convert(args[UpdateSlice::kStart], place.dtype());
  const auto count = static_cast<double>(update.shape()[axis]);
  if (count == 1) return convert(where(equal(own, 0), update, base), base.dtype());
  const Value moved = update.node().is<prim::Fill>()
                          ? slice(update, axis, 0, 1)
                          : gather(update, broadcast(minimum(maximum(own, 0), count - 1), base.shape()), axis);
  return convert(where((own >= 0) & (own < count), moved, base), base.dtype());
}

std::vector<bool> find_updates_in_place(const Program& program, const std::vector<bool>& precedes_check) {
  const Graph& graph = program.graph;
  std::vector<int> readers(graph.size());
  std::vector<int> as_result(graph.size());
  std::vector<bool> in_place(graph.size());
  for (const NodeId result : results_of(program)) ++as_result[behind_reshapes(graph, result)];
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<prim::Loop>() && precedes_check[id]) return in_place;
    if (shares_memory(graph[id])) continue;
    for (const NodeId arg : graph[id].args) ++readers[behind_reshapes(graph, arg)];
  }
  for (const Commit& commit : program.commits) {
    const NodeId id = behind_reshapes(graph, commit.value);
    const Node& node = graph[id];
    const auto* update = node.as<UpdateSlice>();
    if (update == nullptr || precedes_check[id] || as_result[id] > 1) continue;
    const NodeId base = behind_reshapes(graph, node.args[UpdateSlice::kBase]);
    const auto* input = graph[base].as<prim::Input>();
    in_place[id] = input != nullptr && input->slot == commit.slot && readers[base] == 1 && as_result[base] == 0 &&
                   contiguous_strides(node.shape)[update->axis] * size_of(node.dtype) % kLeastAlignment == 0;
  }
  return in_place;
}

}  // namespace

void place_updates(Program& program) {
  const Graph& built = program.graph;
  if (!any_node(built, [](const Node& node) { return node.is<UpdateSlice>(); })) return;
  std::vector<NodeId> checks;
  for (NodeId id = 0; id < built.size(); ++id) {
    if (traits_of(built[id]).can_fail) checks.push_back(id);
  }
  const std::vector<bool> precedes_check = ancestors_of(built, checks);
  const std::vector<bool> in_place = find_updates_in_place(program, precedes_check);
  const bool checks_go_first = std::ranges::count(in_place, true) > 0;

  Program placed{{}, program.slots, program.outputs, program.commits};
  placed.graph.sources = built.sources;
  std::vector<Value> values(built.size());
  const auto place = [&](NodeId id) {
    const Node& node = built[id];
    std::vector<Value> args;
    for (const NodeId arg : node.args) args.push_back(values[arg]);
    for (size_t i = 0; in_place[id] && i < checks.size(); ++i) args.push_back(values[checks[i]]);
    const auto scope = placed.graph.with_origin(node.origin);
    const auto recomputing = placed.graph.recomputing(node.recomputes);
    const auto* update = node.as<UpdateSlice>();
    values[id] =
        update != nullptr && !in_place[id] ? updated_copy(args, update->axis) : rebuild(placed.graph, node, args);
  };
  for (const bool is_early : {true, false}) {
    for (NodeId id = 0; id < built.size(); ++id) {
      if ((checks_go_first && precedes_check[id]) == is_early) place(id);
    }
  }
  for (NodeId& output : placed.outputs) output = values[output].id();
  for (Commit& commit : placed.commits) commit.value = values[commit.value].id();
  program = simplify(placed);
}

}  // namespace gradc::compiler
