// Gives each stored node a buffer, and turns the program's commits into kernels that run last.
//
// Where a map makes a slot's next value and nothing else needs it, that map moves to the end and writes the slot in
// place. An UpdateSlice has been written there already. Any other next value is computed into the arena, and copied.
#include "compiler/passes.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/rewrite.h"
#include "graph/loops.h"

namespace gradc::compiler {
namespace {

const prim::Input* input_behind(const Graph& graph, NodeId id) {
  return graph[behind_reshapes(graph, id)].as<prim::Input>();
}

class BufferAssigner {
 public:
  explicit BufferAssigner(Program program, VirtualBuffers virtuals = {})
      : plan_{.program = std::move(program)},
        graph_(plan_.program.graph),
        virtuals_(std::move(virtuals)),
        of_node_(graph_.size()),
        of_slot_(plan_.program.slots.size()) {}

  Plan with_kernels(std::vector<Kernel> kernels) && {
    for (const Kernel& kernel : kernels) {
      if (kernel.update) place_within(kernel.nodes.back(), {node_buffer(virtuals_.node_in(kernel.update->base))});
    }
    place_loop_values(kernels);
    const std::vector<bool> in_place = choose_in_place(kernels);
    std::vector<Kernel> commits;
    for (size_t i = 0; i < kernels.size(); ++i) {
      if (!in_place[i]) continue;
      for (const NodeId value : virtuals_.nodes_in(buffers_written(kernels[i]))) {
        of_node_[value] = slot_buffer(sole_slot_.at(value));
      }
    }
    for (size_t i = 0; i < kernels.size(); ++i) {
      for_each_buffer(kernels[i], [&](BufferId& buffer) { buffer = node_buffer(virtuals_.node_in(buffer)); });
      kernels[i].is_commit = in_place[i];
      (in_place[i] ? commits : plan_.kernels).push_back(std::move(kernels[i]));
    }
    for (const Commit& commit : plan_.program.commits) {
      if (plan_.whole_of(node_buffer(commit.value)) != slot_buffer(commit.slot)) commits.push_back(copy_kernel(commit));
    }
    std::ranges::move(commits, std::back_inserter(plan_.kernels));
    for (const NodeId output : plan_.program.outputs) plan_.outputs.push_back(node_buffer(output));
    plan_.has_checks = any_node(graph_, [](const Node& node) { return traits_of(node).can_fail; });
    return std::move(plan_);
  }

  Plan slots_only() && {
    const std::vector<bool> needed = ancestors_of(graph_, results_of(plan_.program));
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (needed[id] && graph_[id].is<prim::Input>()) node_buffer(id);
      plan_.has_checks |= needed[id] && traits_of(graph_[id]).can_fail;
    }
    for (const Commit& commit : plan_.program.commits) slot_buffer(commit.slot);
    return std::move(plan_);
  }

 private:
  NodeId node_at(const Access& access) const { return virtuals_.node_in(access.buffer); }

  BufferId add_buffer(Buffer buffer) {
    plan_.buffers.push_back(buffer);
    return BufferId(plan_.buffers.size() - 1);
  }

  BufferId slot_buffer(size_t slot) {
    const Slot& held = plan_.program.slots[slot];
    if (of_slot_[slot].is_none()) {
      of_slot_[slot] = add_buffer({Buffer::Kind::Slot, kNoNode, element_count(held.shape) * size_of(held.dtype), slot});
    }
    return of_slot_[slot];
  }

  BufferId node_buffer(NodeId id) {
    id = behind_reshapes(graph_, id);
    const Node& node = graph_[id];
    if (!of_node_[id].is_none()) return of_node_[id];
    if (const auto* input = node.as<prim::Input>()) {
      const BufferId buffer = slot_buffer(input->slot);
      plan_.buffers[buffer].node = id;
      return of_node_[id] = buffer;
    }
    const Buffer::Kind kind = node.is<prim::Constant>() ? Buffer::Kind::Constant : Buffer::Kind::Arena;
    return of_node_[id] = add_buffer({kind, id, node.size() * size_of(node.dtype)});
  }

  void place_within(NodeId id, Placement placement) {
    id = behind_reshapes(graph_, id);
    if (placement.period == 1) placement.loop = {};
    of_node_[id] = add_buffer({.kind = Buffer::Kind::Part,
                               .node = id,
                               .bytes = graph_[id].size() * size_of(graph_[id].dtype),
                               .placement = placement});
  }

  void place_as_row(NodeId id, NodeId rows, LoopId loop, bool reversed) {
    const int64_t steps = graph_[rows].shape[0];
    const int64_t pitch = graph_[rows].size() / steps * size_of(graph_[rows].dtype);
    place_within(id, {node_buffer(rows), loop, reversed ? (steps - 1) * pitch : 0, reversed ? -pitch : pitch, steps});
  }

  // A pass reads a carried value from one half of a buffer, and writes the next to the other.
  void place_carried(CarriedPair pair, LoopId loop) {
    constexpr int64_t kCacheLine = 64;
    const Node& node = graph_[pair.carried];
    const int64_t half = round_up(node.size() * size_of(node.dtype), kCacheLine);
    const BufferId both = add_buffer({Buffer::Kind::Arena, pair.carried, 2 * half});
    place_within(node.args[0], {both});
    place_within(pair.carried, {both, loop, 0, half, 2});
    place_within(pair.next, {both, loop, 0, half, 2, 1});
  }

  void place_loop_values(const std::vector<Kernel>& kernels) {
    for (const Kernel& kernel : kernels) {
      const auto* end = std::get_if<LoopEnd>(&kernel.work);
      if (end == nullptr) continue;
      for (const CarriedPair pair : carried_by(graph_[kernel.nodes[0]])) place_carried(pair, end->loop);
      for (const NodeId id : std::span(kernel.nodes).subspan(1)) {
        const Node& exit = graph_[id];
        if (exit.is<prim::Last>()) {
          place_within(id, plan_.buffers[of_node_[exit.args[0]]].placement);
          continue;
        }
        place_as_row(exit.args[0], id, end->loop, exit.as<prim::Stack>()->reversed);
        if (exit.args.size() > 2) place_within(exit.args[2], {node_buffer(id)});
      }
    }
    // A sequence may itself have been given a place by now.
    for (const Kernel& kernel : kernels) {
      const auto* begin = std::get_if<LoopBegin>(&kernel.work);
      for (const NodeId id : begin != nullptr ? kernel.nodes : std::vector<NodeId>()) {
        if (const auto* element = graph_[id].as<prim::Element>())
          place_as_row(id, graph_[id].args[0], begin->loop, element->reversed);
      }
    }
  }

  Kernel copy_kernel(const Commit& commit) {
    const Node& node = graph_[commit.value];
    const Shape space = node.size() == 1 ? Shape{} : Shape{node.size()};
    const Affine element{0, Shape(space.size(), 1)};
    Body body;
    const ValueId value = body.load({node_buffer(commit.value), node.dtype, element});
    body.stores.push_back({{slot_buffer(commit.slot), node.dtype, element}, value});
    return {MapKernel{space, body}, {commit.value}, true};
  }

  // Fills sole_slot_ with the values that one commit needs, and no kernel or output.
  void find_unread_commits(const std::vector<Kernel>& kernels) {
    std::vector<int> uses(graph_.size());
    for (const NodeId result : results_of(plan_.program)) ++uses[behind_reshapes(graph_, result)];
    for (const Kernel& kernel : kernels) {
      for (const BufferId load : buffers_read(kernel)) ++uses[virtuals_.node_in(load)];
    }
    for (const Commit& commit : plan_.program.commits) {
      const NodeId value = behind_reshapes(graph_, commit.value);
      if (uses[value] == 1 && !graph_[value].is<prim::Concat>()) sole_slot_.emplace(value, commit.slot);
    }
  }

  std::vector<bool> choose_in_place(const std::vector<Kernel>& kernels) {
    find_unread_commits(kernels);
    std::vector<bool> in_place(kernels.size());
    struct Writer {
      size_t kernel;
      const Affine* element;
    };
    std::unordered_map<size_t, Writer> writers;
    for (size_t i = 0; i < kernels.size(); ++i) {
      const auto* map = std::get_if<MapKernel>(&kernels[i].work);
      if (map == nullptr || kernels[i].update) continue;
      const Body& body = map->body;
      const auto is_commit = [&](const Store& store) { return sole_slot_.contains(node_at(store.access)); };
      in_place[i] = std::ranges::all_of(body.stores, is_commit) && body.count<inst::Check>() == 0;
      if (!in_place[i]) continue;
      for (const Store& store : body.stores)
        writers.emplace(sole_slot_.at(node_at(store.access)), Writer{i, &store.access.element});
    }
    // A slot cannot change under another commit that reads it, or under its own at another element.
    std::vector<bool> result = in_place;
    for (size_t i = 0; i < kernels.size(); ++i) {
      if (!in_place[i]) continue;
      for (const Instruction& instruction : std::get<MapKernel>(kernels[i].work).body.code) {
        const Access* access = instruction.source();
        const auto* input = access != nullptr ? graph_[node_at(*access)].as<prim::Input>() : nullptr;
        const auto writer = input != nullptr ? writers.find(input->slot) : writers.end();
        if (writer == writers.end()) continue;
        if (writer->second.kernel != i || !instruction.is<inst::Load>() || access->element != *writer->second.element) {
          result[writer->second.kernel] = false;
        }
      }
    }
    return result;
  }

  Plan plan_;
  const Graph& graph_;
  VirtualBuffers virtuals_;
  std::vector<BufferId> of_node_;
  std::vector<BufferId> of_slot_;
  std::unordered_map<NodeId, size_t> sole_slot_;
};

}  // namespace

void isolate_commits(Program& program) {
  Graph& graph = program.graph;
  std::erase_if(program.commits, [&](const Commit& commit) {
    const prim::Input* input = input_behind(graph, commit.value);
    return graph[commit.value].size() == 0 || (input != nullptr && input->slot == commit.slot);
  });
  std::vector<bool> is_committed(program.slots.size());
  for (const Commit& commit : program.commits) is_committed[commit.slot] = true;
  const auto isolate = [&](NodeId& result) {
    const prim::Input* input = input_behind(graph, result);
    if (input == nullptr || !is_committed[input->slot]) return;
    const auto scope = graph.with_origin(graph[result].origin);
    result = alias({graph, result}).id();
  };
  for (NodeId& output : program.outputs) isolate(output);
  for (Commit& commit : program.commits) isolate(commit.value);
}

Plan assign_buffers(Program program, FusedKernels fused) {
  return BufferAssigner(std::move(program), std::move(fused.buffers)).with_kernels(std::move(fused.kernels));
}

Plan plan_slots(Program program) { return BufferAssigner(std::move(program)).slots_only(); }

}  // namespace gradc::compiler
