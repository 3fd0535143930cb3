#include "diagnose/audit.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "numerics/compare.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr size_t kMostOverflows = 8;

// The first node of a kernel that computes with `value`, seeing through the views that other nodes made of it.
NodeId first_user(const Graph& graph, const Kernel& kernel, NodeId value) {
  const auto is_value = [&](NodeId arg) {
    while (arg != value && (graph[arg].is<prim::View>() || graph[arg].is<prim::Reshape>())) arg = graph[arg].args[0];
    return arg == value;
  };
  const auto user = std::ranges::find_if(
      kernel.nodes, [&](NodeId id) { return !is_value(id) && std::ranges::any_of(graph[id].args, is_value); });
  return user != kernel.nodes.end() ? *user : kernel.nodes.back();
}

}  // namespace

void Audit::operator()(Executable& executable, size_t next_kernel) {
  if (findings.fault && !survey_) return;
  const Plan& plan = executable.plan();
  next_kernel == 0 ? begin(executable) : check_results(executable, next_kernel - 1);
  if (next_kernel == plan.kernels.size()) {
    for (const BufferId output : plan.outputs) check_unchanged(output, executable.read(output), std::nullopt);
    return;
  }
  inputs_ = read_inputs(executable, next_kernel);
  for (const BufferId id : buffers_read(plan.kernels[next_kernel])) {
    const Buffer& buffer = plan.buffers[id];
    check_unchanged(id, inputs_[buffer.node], next_kernel);
  }
}

void Audit::begin(const Executable& executable) {
  const Plan& plan = findings.plan = executable.plan();
  written_ = values_written(plan);
  findings.slots = read_slots(executable);
  for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.home == Buffer::Home::Constant) {
      given_[id] = plan.program.graph[buffer.node].as<prim::Constant>()->value;
      live_[id] = executable.read(id);
    }
    if (buffer.home != Buffer::Home::Slot || buffer.node == kNoNode) continue;
    live_[id] = findings.slots[buffer.node];
    const int32_t source = plan.program.graph[buffer.node].origin.source;
    const std::vector<TensorDecl>& tensors = session_.model().tensors;
    if (source < 0 || source >= std::ssize(tensors) || tensors[source].name != plan.program.slots[buffer.index].name) {
      continue;
    }
    if (const auto& host = session_.variables()[source].host) given_[id] = *host;
  }
}

void Audit::check_unchanged(BufferId buffer, const Tensor& now, std::optional<size_t> reader) {
  const auto written = live_.find(buffer);
  if (findings.fault || written == live_.end()) return;
  const auto given = given_.extract(buffer);
  const bool is_stale = given && !given.mapped().same_bits(written->second);
  if (!is_stale && now.same_bits(written->second)) return;

  const Plan& plan = findings.plan;
  const Graph& graph = plan.program.graph;
  const NodeId value = plan.buffers[buffer].node;
  const std::string problem =
      is_stale ? "is stale: the device does not hold the value that this call gave" : "is overwritten while it is live";
  findings.fault =
      fault_at(is_stale ? Fault::Kind::StaleInput : Fault::Kind::Overwritten, plan,
               reader ? first_user(graph, plan.kernels[*reader], value) : value, reader,
               reader ? fmt::format("reads {}, which {}", graph.describe(graph[value].origin), problem) : problem);
  findings.fault->element =
      is_stale ? first_change(written->second, given.mapped()) : first_change(now, written->second);
  if (!is_stale) findings.overwritten = buffer;
}

void Audit::check_results(const Executable& executable, size_t kernel) {
  const Plan& plan = findings.plan;
  const Graph& graph = plan.program.graph;
  std::vector<NodeId> nodes;
  std::ranges::transform(written_[kernel], std::back_inserter(nodes), &Written::node);
  const Estimates estimates = estimate(graph, nodes, given_by(inputs_));
  for (const Overflow& overflow : estimates.overflows) {
    if (findings.overflows.size() < kMostOverflows) findings.overflows.emplace_back(overflow, kernel);
  }

  for (size_t i = 0; i < nodes.size(); ++i) {
    const Written& written = written_[kernel][i];
    const Tensor whole = executable.read(written.buffer);
    const Tensor got = written.extract(graph, whole);
    const Deviation deviation = measure(got, estimates.values[i]);
    findings.values.push_back({written.buffer, written.node, kernel, deviation.ulps, deviation.excess,
                               survey_ ? drift_of(written.node, got) : 0});
    if (deviation.wrong && !findings.fault) {
      findings.suspect = Suspect{kernel, inputs_, written.node, *deviation.wrong};
      findings.fault = Fault{.kind = Fault::Kind::WrongKernel};
    }
    if (const auto [entry, is_first] = live_.emplace(written.buffer, whole);
        !is_first && !plan.kernels[kernel].is_commit) {
      written.insert(got, entry->second);
    }
  }
  for (const BufferId id : buffers_read(plan.kernels[kernel])) {
    if (plan.buffers[id].last_use != kernel) continue;
    live_.erase(id);
    exact_.erase(plan.buffers[id].node);
  }
}

double Audit::drift_of(NodeId node, const Tensor& got) {
  const reference::Given slots = given_by(findings.slots);
  const reference::Array exact = exact_[node] =
      reference::evaluate(findings.plan.program.graph, {node}, [&](NodeId id) {
        const auto found = exact_.find(id);
        return found != exact_.end() ? found->second : slots(id);
      }).values[0];
  const Tensor want = exact.rounded();
  const Comparison comparison = compare_tensors(got, want, {});
  if (!comparison.worst) return 0;
  const double scale = is_float(want.dtype()) ? scaled_tolerance(want.dtype(), want, {.rtol = 1}).atol : 1;
  return comparison.worst->error / (scale > 0 ? scale : 1);
}

}  // namespace gradc
