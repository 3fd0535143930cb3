#include "diagnose/kernel_values.h"

#include <algorithm>
#include <unordered_map>

#include "graph/evaluate.h"

namespace gradc {
namespace {

// The parts of a concat by the element that each starts at.
std::unordered_map<int64_t, NodeId> parts_of(const Graph& graph, const Node& concat) {
  std::unordered_map<int64_t, NodeId> parts;
  int64_t start = 0;
  for (const NodeId part : concat.args) {
    parts[start] = part;
    start += element_count(std::span(graph[part].shape).subspan(concat.as<prim::Concat>()->axis));
  }
  return parts;
}

}  // namespace

reference::Given given_by(const NodeValues& values) {
  return [&values](NodeId id) {
    const auto found = values.find(id);
    return found == values.end() ? std::nullopt : std::optional(reference::Array(found->second));
  };
}

NodeValues read_inputs(const Executable& executable, size_t kernel) {
  const Plan& plan = executable.plan();
  NodeValues values;
  for (const BufferId buffer : buffers_read(plan.kernels[kernel])) {
    values[plan.buffers[buffer].node] = executable.read(buffer);
  }
  return values;
}

NodeValues read_slots(const Executable& executable) {
  NodeValues values;
  for (BufferId id = 0; const Buffer& buffer : executable.plan().buffers) {
    if (buffer.home == Buffer::Home::Slot && buffer.node != kNoNode) values[buffer.node] = executable.read(id);
    ++id;
  }
  return values;
}

Tensor Written::extract(const Graph& graph, const Tensor& whole) const {
  if (graph[node].size() == whole.size()) return whole.reshaped(graph[node].shape);
  Tensor value(whole.dtype(), graph[node].shape);
  const int64_t bytes = value.byte_size() / runs;
  for (int64_t run = 0; run < runs; ++run) {
    std::copy_n(&whole.bytes()[first_byte + run * run_stride], bytes, &value.mutable_bytes()[run * bytes]);
  }
  return value;
}

void Written::insert(const Tensor& value, Tensor& whole) const {
  const int64_t bytes = value.byte_size() / runs;
  for (int64_t run = 0; run < runs; ++run) {
    std::copy_n(&value.bytes()[run * bytes], bytes, &whole.mutable_bytes()[first_byte + run * run_stride]);
  }
}

std::vector<std::vector<Written>> values_written(const Plan& plan) {
  const Graph& graph = plan.program.graph;
  std::vector<NodeId> committed(plan.program.slots.size(), kNoNode);
  for (const Commit& commit : plan.program.commits) committed[commit.slot] = commit.value;
  std::unordered_map<NodeId, std::unordered_map<int64_t, NodeId>> parts;

  std::vector<std::vector<Written>> all;
  for (const Kernel& kernel : plan.kernels) {
    std::vector<Written>& values = all.emplace_back();
    for (const BufferId id : buffers_written(kernel)) {
      const Buffer& buffer = plan.buffers[id];
      Written& value = values.emplace_back(Written{id, kernel.is_commit ? committed[buffer.index] : buffer.node});
      const Node& whole = graph[value.node];
      if (kernel.is_commit || !whole.is<prim::Concat>()) continue;
      if (!parts.contains(buffer.node)) parts[buffer.node] = parts_of(graph, whole);
      const int64_t start = std::get<MapKernel>(kernel.work).body.stores[0].access.element.offset;
      value.node = parts[buffer.node].at(start);
      value.first_byte = start * size_of(whole.dtype);
      value.runs = element_count(std::span(whole.shape).first(whole.as<prim::Concat>()->axis));
      value.run_stride = buffer.bytes / value.runs;
    }
    std::ranges::sort(values, {}, &Written::node);
  }
  return all;
}

Tensor run_nodes(const std::shared_ptr<Device>& device, const Graph& graph, const std::vector<NodeId>& nodes,
                 const NodeValues& inputs, CompileOptions options) {
  Program program;
  program.graph.sources = graph.sources;
  std::vector<std::unique_ptr<Storage>> owned;
  std::vector<Storage*> slots;
  const auto add = [&](NodeId like, Primitive primitive, std::vector<NodeId> args) {
    program.graph.origin = graph[like].origin;
    return program.graph.add(std::move(primitive), std::move(args), graph[like].dtype, graph[like].shape);
  };
  const auto as_slot = [&](NodeId id) -> std::optional<NodeId> {
    const auto found = inputs.find(id);
    if (found == inputs.end()) return std::nullopt;
    slots.push_back(owned.emplace_back(device->allocate(found->second.byte_size())).get());
    device->write({slots.back()}, found->second.bytes());
    program.slots.push_back({graph.label(graph[id].origin), graph[id].dtype, graph[id].shape});
    return add(id, prim::Input{slots.size() - 1}, {});
  };
  program.outputs = evaluate_in_order<NodeId>(graph, nodes, as_slot, [&](NodeId id, std::vector<NodeId> args) {
    return add(id, graph[id].primitive, std::move(args));
  });
  options.half_products = false;  // The casts are in the graph already.
  return Executable(device, compile(std::move(program), device->target(), options, {}), slots).run({}).outputs[0];
}

}  // namespace gradc
