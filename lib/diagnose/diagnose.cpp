#include "diagnose/diagnose.h"

#include <cmath>
#include <numeric>
#include <string_view>

#include "diagnose/non_finite.h"
#include "graph/evaluate.h"
#include "numerics/compare.h"
#include "support/text.h"

namespace gradc {
namespace {

using reference::Array;

std::shared_ptr<Device> device_of(const Trial& trial) { return trial.devices->get(trial.session.device); }

bool is_reference(const Device& device) { return device.target().interprets_graph; }

std::string overwriter_of(BufferId buffer, const Trial& trial, size_t call) {
  std::string culprit;
  Tensor held;
  Runner(trial).run(call, [&](Executable& executable, size_t next_kernel) {
    const Plan& plan = executable.plan();
    const bool is_born =
        plan.buffers[buffer].home != Buffer::Home::Arena || next_kernel > plan.buffers[buffer].first_use;
    if (!culprit.empty() || !is_born) return;
    const Tensor before = std::exchange(held, executable.read(buffer));
    if (next_kernel == 0 || held.same_bits(before)) return;
    const Kernel& kernel = plan.kernels[next_kernel - 1];
    if (std::ranges::binary_search(buffers_written(kernel), buffer)) return;
    const Graph& graph = plan.program.graph;
    culprit = fmt::format(", by {} in kernel {}", graph.describe(graph[kernel.nodes.back()].origin), next_kernel - 1);
  });
  return culprit;
}

// Launches the plan's beginnings itself, which is harmless as long as it stops short of the commits.
std::optional<Fault> first_unsteady_kernel(Executable& executable, int tries) {
  const Plan& plan = executable.plan();
  const auto work = static_cast<size_t>(std::ranges::count(plan.kernels, false, &Kernel::is_commit));
  const auto digest = [&](BufferId buffer) {
    const Tensor value = executable.read(buffer);
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(value.bytes().data()), value.bytes().size()});
  };
  std::map<BufferId, std::pair<size_t, size_t>> serial;  // The last kernel to write each, and what it left.
  for (size_t kernel = 0; kernel < work; ++kernel) {
    executable.recording().launch({.first_kernel = kernel, .end_kernel = kernel + 1});
    for (const BufferId buffer : buffers_written(plan.kernels[kernel])) serial[buffer] = {kernel, digest(buffer)};
  }
  std::optional<Fault> fault;
  const auto is_steady = [&](size_t end) {
    for (int attempt = 0; attempt < tries; ++attempt) {
      executable.recording().launch({.end_kernel = end});
      for (const auto& [buffer, left] : serial) {
        if (left.first >= end || plan.buffers[buffer].last_use < end || digest(buffer) == left.second) continue;
        fault = fault_at(Fault::Kind::Unsteady, plan, plan.buffers[buffer].node, left.first,
                         "is the first whose bits change between runs of the same call");
        return false;
      }
    }
    return true;
  };
  if (is_steady(work)) return std::nullopt;
  for (size_t steady = 0, unsteady = work; steady + 1 < unsteady;) {
    const size_t middle = (steady + unsteady) / 2;
    (is_steady(middle) ? steady : unsteady) = middle;
  }
  return fault;
}

// The program's results in f64, but with `narrowed` rounded to its dtype where that overflows.
std::vector<Array> results_with(const Findings& findings, NodeId narrowed) {
  const Program& program = findings.plan.program;
  const auto compute = [&](NodeId id, const std::vector<Array>& args) {
    Array value = reference::evaluate_node(program.graph[id], args);
    if (id != narrowed) return value;
    Array stored(value.rounded());
    for (int64_t i = 0; i < value.size(); ++i) {
      if (std::isfinite(stored[i].real)) stored[i] = value[i];
    }
    stored.further_results = value.further_results;
    return stored;
  };
  return evaluate_in_order<Array>(program.graph, results_of(program), given_by(findings.slots), compute);
}

bool agree(const Array& got, const Array& want) { return compare_at_scale(got.rounded(), want.rounded()).passed(); }

// An element of a node in f64, but with zero for whatever underflows its dtype in the nodes before `flushed_end`.
double element_flushing(const Graph& graph, const NodeValues& slots, NodeId node, int64_t index, NodeId flushed_end) {
  const auto compute = [&](NodeId id, const std::vector<Array>& args) {
    Array value = reference::evaluate_node(graph[id], args);
    if (id >= flushed_end || args.empty() || !is_float(value.dtype())) return value;
    const double tiny = precision_of(value.dtype()).tiny;
    Array flushed(value.dtype(), value.shape());
    for (int64_t i = 0; i < value.size(); ++i)
      flushed[i].real = value[i].real * (std::abs(value[i].real) < tiny ? 0 : 1);
    flushed.further_results = value.further_results;
    return flushed;
  };
  return evaluate_in_order<Array>(graph, {node}, given_by(slots), compute)[0][index].real;
}

// The node whose underflow is enough to spoil an element that is finite in f64.
std::optional<NodeId> underflow_behind(const Graph& graph, const NodeValues& slots, NodeId node, int64_t index) {
  const auto is_spoilt = [&](NodeId end) { return !std::isfinite(element_flushing(graph, slots, node, index, end)); };
  if (!is_spoilt(node)) return std::nullopt;
  NodeId sound = 0;
  for (NodeId spoilt = node; sound + 1 < spoilt;) {
    const NodeId middle = std::midpoint(sound, spoilt);
    (is_spoilt(middle) ? spoilt : sound) = middle;
  }
  return sound;
}

}  // namespace

Fault pin_down(Findings& findings, const Trial& trial, size_t call, const std::shared_ptr<Device>& other) {
  if (!findings.suspect) {
    Fault fault = findings.fault.value_or(Fault{});
    if (findings.overwritten >= 0) fault.detail += overwriter_of(findings.overwritten, trial, call);
    return fault;
  }
  Suspect& suspect = *findings.suspect;
  narrow_down(suspect, device_of(trial), findings.plan, trial.steps[call].call.options);
  Fault fault = fault_at(Fault::Kind::WrongKernel, findings.plan, suspect.node, suspect.kernel,
                         "is the first to go wrong: the error is made here, from good inputs");
  if (!is_reference(*other)) {
    suspect.element.other =
        element_on(other, findings.plan.program.graph, suspect.node, suspect.inputs, suspect.element.position);
  }
  fault.element = suspect.element;
  return fault;
}

Fault find_unsteady(const Trial& trial, size_t call, int tries) {
  std::optional<Fault> fault;
  Runner(trial).run(call, [&](Executable& executable, size_t next_kernel) {
    if (next_kernel == 0 && !is_reference(executable.device())) fault = first_unsteady_kernel(executable, tries);
  });
  return fault.value_or(
      Fault{.kind = Fault::Kind::Unsteady, .detail = "the same call gives other bits on another run"});
}

std::optional<Fault> find_overflow(const Findings& findings, const Trial& trial, const std::shared_ptr<Device>& other) {
  if (findings.overflows.empty()) return std::nullopt;
  const Graph& graph = findings.plan.program.graph;
  const std::vector<Array> exact = results_with(findings, kNoNode);
  for (const auto& [overflow, kernel] : findings.overflows) {
    if (std::ranges::equal(results_with(findings, overflow.node), exact, agree)) continue;
    const Node& node = graph[overflow.node];
    Fault fault = fault_at(Fault::Kind::Overflow, findings.plan, overflow.node, kernel,
                           fmt::format("overflows {}, and that changes the results", name_of(node.dtype)));
    const Shape position = unravel_index(overflow.index, node.shape);
    const Scalar value = Scalar::of_real(overflow.value);
    const auto on = [&, id = overflow.node](const std::shared_ptr<Device>& device) {
      return is_reference(*device) ? std::nullopt : element_on(device, graph, id, findings.slots, position);
    };
    fault.element = {.dtype = node.dtype,
                     .position = position,
                     .got = on(device_of(trial)).value_or(value.cast_to(node.dtype)),
                     .reference = value,
                     .other = on(other),
                     .count = node.size()};
    return fault;
  }
  return std::nullopt;
}

Fault trace_non_finite(const Trial& trial, size_t call, std::optional<size_t> result,
                       const std::shared_ptr<Device>& other) {
  FiniteWatch watch(Search::StoredValues, result);
  Graph graph;
  NodeValues slots;
  Runner(trial).run(call, [&](Executable& executable, size_t next_kernel) {
    if (next_kernel == 0) {
      graph = executable.plan().program.graph;
      slots = read_slots(executable);
    }
    watch(executable, next_kernel);
  });
  if (!watch.fault) return {.kind = Fault::Kind::NonFinite, .detail = "a value is not finite"};

  Fault fault = *watch.fault;
  WrongElement& element = fault.element.emplace(watch.element);
  const int64_t index = ravel_index(element.position, graph[watch.culprit].shape);
  element.reference = Scalar::of_real(element_flushing(graph, slots, watch.culprit, index, 0));
  if (!is_reference(*other)) element.other = element_on(other, graph, watch.culprit, slots, element.position);
  if (!std::isfinite(element.reference.real)) return fault;
  if (const auto id = underflow_behind(graph, slots, watch.culprit, index)) {
    fault.detail +=
        fmt::format(", after {} underflows {}", graph.describe(graph[*id].origin), name_of(graph[*id].dtype));
  }
  return fault;
}

}  // namespace gradc
