#include "diagnose/kernel_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "diagnose/loop_values.h"
#include "diagnose/result_checks.h"
#include "numerics/scales.h"

namespace gradc::diagnose {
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

// The worst element of `got`, which ought to have the bits of `want`.
WrongElement changed_element(const Tensor& got, const Tensor& want) {
  if (const auto element = wrong_element(numerics::compare_tensors(got, want, {}))) return *element;
  // Zeros of opposite signs, and two NaNs, compare equal.
  const int64_t byte = std::ranges::mismatch(got.bytes(), want.bytes()).in1 - got.bytes().begin();
  const int64_t index = byte / size_of(got.dtype());
  return {got.dtype(), got.shape(), index, got.at(index), want.at(index)};
}

// Makes the call again, to catch the kernel that changes a buffer which is not its own.
std::string overwriter_of(BufferId buffer, const Trial& trial, size_t call) {
  std::string culprit;
  Tensor held;
  Runner(trial).run(call, [&](Inspector& inspector, size_t next_kernel) {
    const Plan& plan = inspector.plan();
    const bool is_born =
        plan.buffers[buffer].kind != Buffer::Kind::Arena || next_kernel > plan.buffers[buffer].first_use;
    if (!culprit.empty() || !is_born) return;
    const Tensor before = std::exchange(held, inspector.read(buffer));
    if (next_kernel == 0 || held.same_bits(before)) return;
    const Kernel& kernel = plan.kernels[next_kernel - 1];
    if (std::ranges::binary_search(buffers_written(kernel), buffer)) return;
    const Graph& graph = plan.program.graph;
    culprit = fmt::format(", by {} in kernel {}", graph.describe(graph[kernel.nodes.back()].origin), next_kernel - 1);
  });
  return culprit;
}

// A wrong result of a kernel, with what the kernel read.
struct WrongResult {
  size_t kernel = 0;
  NodeValues inputs{};
  NodeId node = kNoNode;
  WrongElement element{};
  Passes passes{};
};

// Runs the kernel again, still fused, for each value inside it that ends a user's node, until one is wrong.
void narrow_to_first_node(WrongResult& wrong, const Plan& plan, const std::shared_ptr<Device>& device,
                          const compiler::CompileOptions& options) {
  const Graph& graph = plan.program.graph;
  const std::vector<NodeId>& fused = plan.kernels[wrong.kernel].nodes;
  std::set<NodeId> ends;
  for (const NodeId id : fused) {
    if (id > wrong.node) break;
    for (const NodeId arg : graph[id].args) {
      const bool is_computed = !wrong.inputs.contains(arg) && !graph[arg].args.empty();
      if (is_computed && graph[arg].origin != graph[id].origin && std::ranges::binary_search(fused, arg))
        ends.insert(arg);
    }
  }
  for (const NodeId id : ends) {
    const numerics::Estimate want = numerics::estimate(graph, {id}, given_by(wrong.inputs)).values[0];
    // A fault may need the rest of the kernel around it, or may vanish once the kernel stores one more value.
    for (const std::vector<NodeId>& outputs : {std::vector{id, wrong.node}, std::vector{id}}) {
      const Tensor got = run_nodes(device, graph, outputs, wrong.inputs, options);
      if (const auto element = wrong_element(numerics::compare_with_bounds(got, want))) {
        wrong.node = id;
        wrong.element = *element;
        return;
      }
    }
  }
}

class KernelChecker {
 public:
  KernelChecker(Runner& runner, bool every_kernel) : runner_(runner), every_kernel_(every_kernel) {}

  CheckedCall run(const std::shared_ptr<Device>& other) && {
    const Trial& trial = runner_.trial();
    const size_t call = checked_.call = runner_.next_call();
    const Outcome& outcome = checked_.outcome =
        runner_.next([&](Inspector& inspector, size_t next_kernel) { observe(inspector, next_kernel); });
    checks_.finish();
    const bool was_cancelled = wrong_ && !outcome.committed && plan_.kernels[wrong_->kernel].is_commit;
    if (outcome.error || was_cancelled) {
      checked_.fault.reset();
    } else if (wrong_) {
      narrow_to_first_node(*wrong_, plan_, trial.kernel_device(), trial.steps[call].call.options);
      wrong_->element.other =
          element_on(other, plan_.program.graph, wrong_->node, wrong_->inputs, wrong_->element.index);
      checked_.fault = fault_at(Fault::Kind::WrongKernel, plan_, wrong_->node, wrong_->kernel,
                                "is the first to go wrong: the error is made here, from good inputs");
      checked_.fault->element = wrong_->element;
      checked_.fault->passes = wrong_->passes;
    } else if (overwritten_) {
      checked_.fault->detail += overwriter_of(*overwritten_, trial, call);
    }
    return std::move(checked_);
  }

 private:
  bool has_found() const { return checked_.fault || wrong_; }

  // Waits for the checks of the kernels that have run.
  bool confirm_no_fault() {
    checks_.finish();
    return !has_found();
  }

  void observe(const Inspector& inspector, size_t next_kernel) {
    if (next_kernel == 0) checks_.finish();  // A call may be tried again, with another plan.
    if (has_found() && !every_kernel_) return;
    passes_ = inspector.passes();
    if (next_kernel == 0) {
      begin(inspector);
    } else if (plan_.kernels[next_kernel - 1].is_loop_marker()) {
      check_marker(inspector, next_kernel - 1);
    } else {
      check_results(inspector, next_kernel - 1);
    }
    if (next_kernel == plan_.kernels.size()) {
      for (const BufferId output : plan_.outputs) check_unchanged(output, inspector.read(output), std::nullopt);
      return;
    }
    inputs_ = read_inputs(inspector, next_kernel);
    const Kernel& kernel = plan_.kernels[next_kernel];
    for (const BufferId id : buffers_read(kernel)) {
      const NodeId node = plan_.buffers[id].node;
      if (!is_under_stack(kernel, node)) check_unchanged(id, inputs_[node], next_kernel);
    }
    if (!kernel.is_loop_marker()) return;
    stored_in_loops_.take(plan_.program.graph, kernel, [&](NodeId id) { return reference::Array(inputs_.at(id)); });
    if (every_kernel_) exact_in_loops_.take(plan_.program.graph, kernel, [&](NodeId id) { return exact_value(id); });
  }

  // Whether `zeros` is what the passes write a stack's rows over.
  bool is_under_stack(const Kernel& kernel, NodeId zeros) const {
    const Graph& graph = plan_.program.graph;
    return std::ranges::any_of(kernel.nodes, [&](NodeId id) {
      const Node& node = graph[id];
      return node.is<prim::Stack>() && node.args.size() > 2 && behind_reshapes(graph, node.args[2]) == zeros;
    });
  }

  // No kernel moves what a loop carries, slices or stacks, so this is the only check of where those lie.
  void check_marker(const Inspector& inspector, size_t kernel) {
    const Graph& graph = plan_.program.graph;
    const auto [loop, results] = results_of_marker(plan_.kernels[kernel]);
    for (const BufferId id : results) {
      const NodeId node = plan_.buffers[id].node;
      const Tensor got = live_[id] = inspector.read(id);
      const Tensor want = stored_in_loops_.give(graph, node, inspector.passes_made(loop)).rounded();
      if (every_kernel_) exact_[node] = exact_in_loops_.give(graph, node, inspector.passes_made(loop));
      const auto element = wrong_element(numerics::compare_tensors(got, want, {}));
      if (!element || !confirm_no_fault()) continue;
      checked_.fault =
          fault_at(Fault::Kind::Overwritten, plan_, node, kernel, "does not hold what its loop should pass on");
      checked_.fault->element = element;
      checked_.fault->passes = passes_;
    }
    const auto* end = std::get_if<LoopEnd>(&plan_.kernels[kernel].work);
    if (end != nullptr && end->passes)
      exact_[plan_.buffers[*end->passes].node] = reference::Array(inspector.read(*end->passes));
  }

  void begin(const Inspector& inspector) {
    plan_ = inspector.plan();
    stored_ = values_stored(plan_);
    checked_.slots.clear();
    for (const BufferId id : plan_.buffer_ids()) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.kind == Buffer::Kind::Constant) {
        given_[id] = plan_.program.graph[buffer.node].as<prim::Constant>()->value;
        live_[id] = inspector.read(id);
      }
      if (buffer.kind != Buffer::Kind::Slot || buffer.node == kNoNode) continue;
      Tensor held = inspector.read(id);
      if (const std::optional<Tensor> host = host_value(buffer)) {
        given_[id] = *host;
        if (held.same_bits(*host)) held = *host;  // So that the weights are not kept twice.
      }
      live_[id] = checked_.slots[buffer.node] = held;
    }
  }

  std::optional<Tensor> host_value(const Buffer& slot) const {
    const Session& session = runner_.session();
    const std::vector<TensorDecl>& tensors = session.model().tensors;
    const int32_t source = plan_.program.graph[slot.node].origin.source;
    if (source < 0 || source >= std::ssize(tensors) || tensors[source].name != plan_.program.slots[slot.index].name)
      return std::nullopt;
    const std::optional<Tensor> host = session.host_value(tensors[source].name);
    return host ? std::optional(host->stored()) : std::nullopt;
  }

  void check_unchanged(BufferId buffer, const Tensor& now, std::optional<size_t> reader) {
    const auto written = live_.find(buffer);
    if (has_found() || written == live_.end()) return;
    const auto given = given_.extract(buffer);
    const bool is_stale = given && !given.mapped().same_bits(written->second);
    if ((!is_stale && now.same_bits(written->second)) || !confirm_no_fault()) return;

    const Graph& graph = plan_.program.graph;
    const NodeId value = plan_.buffers[buffer].node;
    std::string detail = is_stale ? "is stale: the device does not hold the value that this call gave"
                                  : "is overwritten while it is live";
    if (reader) detail = fmt::format("reads {}, which {}", graph.describe(graph[value].origin), detail);
    checked_.fault = fault_at(is_stale ? Fault::Kind::StaleInput : Fault::Kind::Overwritten, plan_,
                              reader ? first_user(graph, plan_.kernels[*reader], value) : value, reader, detail);
    checked_.fault->element =
        is_stale ? changed_element(written->second, given.mapped()) : changed_element(now, written->second);
    checked_.fault->passes = passes_;
    if (!is_stale && plan_.loops.empty()) overwritten_ = buffer;
  }

  void check_results(const Inspector& inspector, size_t kernel) {
    const Graph& graph = plan_.program.graph;
    // The reference trusts indices, so it must not be given those of a wrong kernel.
    const auto may_be_index = [](const auto& input) {
      return input.second.dtype() == DType::I32 || input.second.dtype() == DType::I64;
    };
    const bool can_check = std::ranges::none_of(inputs_, may_be_index) || confirm_no_fault();
    KernelRun run{kernel, passes_, inputs_};
    for (const StoredValue& stored : stored_[kernel]) {
      const Tensor whole = inspector.read(stored.buffer);
      const Tensor got = stored.extract(graph, whole);
      run.results.push_back({stored.node, got, every_kernel_ ? drift_of(stored.node, got) : 0});
      if (live_.emplace(stored.buffer, whole).second || plan_.kernels[kernel].is_commit) continue;
      Tensor& held = live_[stored.buffer];
      if (got.size() == whole.size()) {
        held = whole;  // Not in place, since an earlier check may be reading the old value.
      } else {
        stored.insert(got, held);
      }
    }
    if (can_check) checks_.add(std::move(run));
    for (const BufferId id : buffers_read(plan_.kernels[kernel])) {
      if (plan_.buffers[id].last_use != kernel) continue;
      live_.erase(id);
      exact_.erase(plan_.buffers[id].node);
    }
  }

  void note_checked(const KernelRun& run) {
    if (has_found() && !every_kernel_) return;
    for (const numerics::Overflow& overflow : run.overflows) {
      if (checked_.overflows.size() < kMostOverflows) checked_.overflows.emplace_back(overflow, run.kernel);
    }
    for (const KernelResult& result : run.results) {
      const numerics::ElementError worst = result.comparison.worst.value_or(numerics::ElementError{});
      note_error({result.node, run.kernel, worst.ulps, worst.excess, result.drift});
      if (const auto element = wrong_element(result.comparison); element && !has_found())
        wrong_ = {run.kernel, run.inputs, result.node, *element, run.passes};
    }
  }

  // A kernel in a loop keeps the worst of its passes.
  void note_error(const ValueError& error) {
    const auto [place, is_new] = error_places_.try_emplace({error.kernel, error.node}, checked_.errors.size());
    if (is_new) return checked_.errors.push_back(error);
    ValueError& worst = checked_.errors[place->second];
    const double drift = std::max(worst.drift, error.drift);
    if (error.excess > worst.excess) worst = error;
    worst.drift = drift;
  }

  reference::Array exact_value(NodeId node) const {
    const auto known = [&, slots = given_by(checked_.slots)](NodeId id) {
      const auto found = exact_.find(id);
      return found != exact_.end() ? found->second : slots(id);
    };
    return reference::evaluate(plan_.program.graph, {node}, known).values[0];
  }

  double drift_of(NodeId node, const Tensor& got) {
    exact_.erase(node);  // From the pass before.
    const reference::Array exact = exact_value(node);
    const Tensor want = (exact_[node] = exact).rounded();
    const numerics::Comparison comparison = numerics::compare_tensors(got, want, {});
    if (!comparison.worst) return 0;
    const double scale = is_float(want.dtype()) ? numerics::Scales(want, want.dtype()).whole() : 1;
    return comparison.worst->error / (scale > 0 ? scale : 1);
  }

  Runner& runner_;
  bool every_kernel_;
  CheckedCall checked_;
  Plan& plan_ = checked_.plan;
  std::optional<WrongResult> wrong_;
  std::optional<BufferId> overwritten_;
  std::vector<std::vector<StoredValue>> stored_;
  NodeValues inputs_;                                   // Of the kernel that is running.
  std::unordered_map<BufferId, Tensor> live_;           // As they were written.
  std::unordered_map<BufferId, Tensor> given_;          // The slots and constants that the host has a value for.
  std::unordered_map<NodeId, reference::Array> exact_;  // From an f64 run of the whole program.
  std::map<std::pair<size_t, NodeId>, size_t> error_places_;
  LoopValues stored_in_loops_;
  LoopValues exact_in_loops_;
  Passes passes_;
  ResultChecks checks_{plan_, [this](const KernelRun& run) { note_checked(run); }};
};

}  // namespace

CheckedCall check_kernels(Runner& runner, bool every_kernel, const std::shared_ptr<Device>& other) {
  return KernelChecker(runner, every_kernel).run(other);
}

}  // namespace gradc::diagnose
