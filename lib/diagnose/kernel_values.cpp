#include "diagnose/kernel_values.h"

#include <algorithm>
#include <unordered_map>

#include "graph/evaluate.h"
#include "graph/loops.h"
#include "runtime/executable.h"
#include "support/error.h"

namespace gradc::diagnose {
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

NodeValues read_inputs(const Inspector& inspector, size_t kernel) {
  const Plan& plan = inspector.plan();
  NodeValues values;
  for (const BufferId buffer : buffers_read(plan.kernels[kernel])) {
    values[plan.buffers[buffer].node] = inspector.read(buffer);
  }
  return values;
}

std::pair<LoopId, std::span<const BufferId>> results_of_marker(const Kernel& marker) {
  if (const auto* begin = std::get_if<LoopBegin>(&marker.work)) return {begin->loop, begin->results};
  return {std::get<LoopEnd>(marker.work).loop, std::get<LoopEnd>(marker.work).results};
}

NodeValues read_slots(const Inspector& inspector) {
  NodeValues values;
  for (const BufferId id : inspector.plan().buffer_ids()) {
    const Buffer& buffer = inspector.plan().buffers[id];
    if (buffer.kind == Buffer::Kind::Slot && buffer.node != kNoNode) values[buffer.node] = inspector.read(id);
  }
  return values;
}

Tensor StoredValue::extract(const Graph& graph, const Tensor& whole) const {
  if (graph[node].size() == whole.size()) return whole.reshaped(graph[node].shape);
  Tensor value(whole.dtype(), graph[node].shape);
  const int64_t bytes = value.byte_size() / runs;
  for (int64_t run = 0; run < runs; ++run) {
    std::copy_n(&whole.bytes()[first_byte + run * run_stride], bytes, &value.mutable_bytes()[run * bytes]);
  }
  return value;
}

void StoredValue::insert(const Tensor& value, Tensor& whole) const {
  const int64_t bytes = value.byte_size() / runs;
  for (int64_t run = 0; run < runs; ++run) {
    std::copy_n(&value.bytes()[run * bytes], bytes, &whole.mutable_bytes()[first_byte + run * run_stride]);
  }
}

std::vector<std::vector<StoredValue>> values_stored(const Plan& plan) {
  const Graph& graph = plan.program.graph;
  std::vector<NodeId> committed(plan.program.slots.size(), kNoNode);
  for (const Commit& commit : plan.program.commits) committed[commit.slot] = commit.value;
  std::unordered_map<NodeId, std::unordered_map<int64_t, NodeId>> parts;

  std::vector<std::vector<StoredValue>> all;
  for (const Kernel& kernel : plan.kernels) {
    std::vector<StoredValue>& values = all.emplace_back();
    for (const BufferId id : buffers_written(kernel)) {
      if (kernel.is_loop_marker()) break;
      const Buffer& buffer = plan.buffers[id];
      StoredValue& value =
          values.emplace_back(StoredValue{id, kernel.is_commit ? committed[buffer.index] : buffer.node});
      const Node& whole = graph[value.node];
      if (kernel.is_commit || !whole.is<prim::Concat>()) continue;
      if (!parts.contains(buffer.node)) parts[buffer.node] = parts_of(graph, whole);
      const int64_t start = std::get<MapKernel>(kernel.work).body.stores[0].access.element.offset;
      value.node = parts[buffer.node].at(start);
      value.first_byte = start * size_of(whole.dtype);
      value.runs = element_count(std::span(whole.shape).first(whole.as<prim::Concat>()->axis));
      value.run_stride = buffer.bytes / value.runs;
    }
    std::ranges::sort(values, {}, &StoredValue::node);
  }
  return all;
}

Tensor run_nodes(const std::shared_ptr<Device>& device, const Graph& graph, const std::vector<NodeId>& nodes,
                 const NodeValues& inputs, compiler::CompileOptions options) {
  constexpr std::string_view kVariesByPass = "the node has a value for each pass of a loop";
  Program program;
  program.graph.sources = graph.sources;
  std::vector<Tensor> slots;
  const auto add = [&](NodeId like, Primitive primitive, std::vector<NodeId> args) {
    const auto scope = program.graph.with_origin(graph[like].origin);
    return program.graph.add(std::move(primitive), std::move(args), graph[like].dtype, graph[like].shape);
  };
  // Nodes from inside one pass are taken out of their loop.
  bool has_whole_loops = false;
  const auto is_edge = [&](NodeId id) {
    return inputs.contains(id) || graph[id].is<prim::Loop>() ? std::optional(true) : std::nullopt;
  };
  evaluate_in_order<bool>(graph, nodes, is_edge,
                          [&](NodeId id, const auto&) { return has_whole_loops |= graph[id].is<prim::LoopEnd>(); });
  // A node in one loop may depend on the whole of another, as a gradient does on its forward pass.
  if (has_whole_loops && LoopScopes(graph).of(nodes[0]) != kNoNode) fail("{}", kVariesByPass);
  const auto as_slot = [&](NodeId id) -> std::optional<NodeId> {
    if (graph[id].is<prim::Loop>() && !has_whole_loops) return kNoNode;
    const auto found = inputs.find(id);
    if (found == inputs.end()) return std::nullopt;
    slots.push_back(found->second);
    program.slots.push_back({graph.label(graph[id].origin), graph[id].dtype, graph[id].shape});
    return add(id, prim::Input{slots.size() - 1}, {});
  };
  program.outputs = evaluate_in_order<NodeId>(graph, nodes, as_slot, [&](NodeId id, std::vector<NodeId> args) {
    if (graph[id].is<prim::Captured>() && !has_whole_loops) return args[0];
    if (is_given_by_loop(graph[id]) && !has_whole_loops) fail("{}", kVariesByPass);
    return add(id, graph[id].primitive, std::move(args));
  });
  options.matmul_precision = MatmulPrecision::F32;  // What another allows is in the graph already.
  options.memory.reset();                           // It was for another program.
  return run_once(device, compiler::compile(std::move(program), device->target(), options, {}), slots)[0];
}

std::optional<Scalar> element_on(const std::shared_ptr<Device>& device, const Graph& graph, NodeId node,
                                 const NodeValues& inputs, int64_t index) {
  if (!device) return std::nullopt;
  try {
    return run_nodes(device, graph, {node}, inputs, {}).at(index);
  } catch (const Error&) {
    return std::nullopt;  // The kernel was made for another device, whose attention this one may lack.
  }
}

}  // namespace gradc::diagnose
