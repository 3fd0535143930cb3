#include "device/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "support/text.h"

namespace gradc {
namespace {

using Table = std::vector<std::vector<std::string>>;

std::string format_buffers(const std::vector<BufferId>& buffers) {
  std::vector<std::string> names;
  names.reserve(buffers.size());
  for (const BufferId buffer : buffers) names.push_back(fmt::format("b{}", buffer));
  return join(names, " ");
}

std::string format_kernels(const Plan& plan, bool bodies) {
  Table rows = {{"kernel", "wave", "kind", "size", "reads", "writes", "nodes"}};
  std::string code;
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    const Kernel& kernel = plan.kernels[i];
    rows.push_back({std::to_string(i), std::to_string(kernel.wave), std::string(kind_of(kernel)), format_extent(kernel),
                    format_buffers(buffers_read(kernel)), format_buffers(buffers_written(kernel)),
                    printable(plan.label(kernel))});
    if (bodies) code += fmt::format("\nkernel {}: {}\n{}", i, rows.back().back(), format_kernel(kernel));
  }
  return format_table(rows, "rr") + code;
}

std::string format_values(const Plan& plan) {
  Table rows = {{"buffer", "value", "type", "home", "offset", "size", "lifetime"}};
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    const Buffer& buffer = plan.buffers[i];
    const Slot value = plan.value_in(buffer);
    std::vector<std::string> row = {fmt::format("b{}", i), printable(value.name),
                                    format_type(value.dtype, value.shape)};
    if (buffer.kind == Buffer::Kind::Arena) {
      const std::string last = buffer.last_use == plan.kernels.size() ? "output" : std::to_string(buffer.last_use);
      row.insert(row.end(), {plan.blocks.size() > 1 ? fmt::format("arena {}", buffer.index) : "arena",
                             std::to_string(buffer.offset), std::to_string(buffer.bytes),
                             fmt::format("{} to {}", buffer.first_use, last)});
    } else if (buffer.kind == Buffer::Kind::Part) {
      row.insert(row.end(), {fmt::format("in b{}", buffer.placement.whole), "", std::to_string(buffer.bytes)});
    } else {
      row.insert(row.end(), {std::string(name_of(buffer.kind)), "", std::to_string(buffer.bytes)});
    }
    rows.push_back(std::move(row));
  }
  return format_table(rows, "llllrr");
}

}  // namespace

std::string_view name_of(Buffer::Kind kind) {
  if (kind == Buffer::Kind::Arena) return "arena";
  if (kind == Buffer::Kind::Part) return "part";
  return kind == Buffer::Kind::Slot ? "resident" : "constant";
}

BufferId Plan::whole_of(BufferId buffer) const {
  while (buffers[buffer].kind == Buffer::Kind::Part) buffer = buffers[buffer].placement.whole;
  return buffer;
}

int64_t Plan::offset_of(BufferId buffer, std::span<const int64_t> passes) const {
  int64_t offset = 0;
  for (; buffers[buffer].kind == Buffer::Kind::Part; buffer = buffers[buffer].placement.whole) {
    const Placement& placement = buffers[buffer].placement;
    offset += placement.offset_in(placement.loop.is_none() ? 0 : passes[placement.loop]);
  }
  return offset;
}

std::vector<bool> Plan::find_weights() const {
  std::vector<bool> is_updated(program.slots.size());
  for (const Commit& commit : program.commits) is_updated[commit.slot] = true;
  std::vector<bool> weights;
  for (const Buffer& buffer : buffers) {
    const bool is_param = buffer.kind == Buffer::Kind::Slot && program.slots[buffer.index].is_param;
    weights.push_back(buffer.kind == Buffer::Kind::Constant || (is_param && !is_updated[buffer.index]));
  }
  return weights;
}

int64_t Plan::count_kernels(size_t first, size_t end) const {
  int64_t count = first < end ? static_cast<int64_t>(end - first) : 0;
  for (const PlanLoop& loop : loops)
    count -= (loop.begin >= first && loop.begin < end) + (loop.end >= first && loop.end < end);
  return count;
}

int64_t Plan::arena_bytes() const { return std::accumulate(blocks.begin(), blocks.end(), int64_t{0}); }

std::vector<Origin> origins_of(const Kernel& kernel, const Graph& graph) {
  std::vector<Origin> origins;
  for (const NodeId id : kernel.nodes) {
    const Node& node = graph[id];
    // Numbers are shared between nodes, and so are their broadcasts and an update's settings.
    const bool is_setting = node.origin.phase == Phase::Update && is_view(node);
    const bool is_number =
        node.args.empty() || traits_of(graph[beneath_views(graph, id)]).category == Category::Generated;
    if ((is_number || is_setting) && id != kernel.nodes.back()) continue;
    if (std::ranges::find(origins, node.origin) == origins.end()) origins.push_back(node.origin);
  }
  return origins;
}

std::string Plan::label(const Kernel& kernel) const {
  std::vector<std::string> names;
  for (const Origin origin : origins_of(kernel, program.graph)) names.push_back(program.graph.label(origin));
  return join(names, ", ");
}

Slot Plan::value_in(const Buffer& buffer) const {
  if (buffer.kind == Buffer::Kind::Slot) return program.slots[buffer.index];
  const Node& node = program.graph[buffer.node];
  return {program.graph.label(node.origin), node.dtype, node.shape};
}

std::string format_plan(const Plan& plan, bool bodies) {
  const int64_t kernels = plan.count_kernels(0, plan.kernels.size());
  return fmt::format("{}\n{}\n{} kernel{}; arena {}, or {} with no reuse\n", format_kernels(plan, bodies),
                     format_values(plan), kernels, kernels == 1 ? "" : "s", format_bytes(plan.arena_bytes()),
                     format_bytes(plan.unplanned_bytes));
}

}  // namespace gradc
