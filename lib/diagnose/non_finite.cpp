#include "diagnose/non_finite.h"

#include <algorithm>
#include <cmath>

#include <set>
#include "backends/reference/evaluate.h"
#include "diagnose/kernel_values.h"
#include "diagnose/searches.h"
#include "model/table_keys.h"
#include "numerics/simulated_rounding.h"

namespace gradc::diagnose {
namespace {

using reference::Array;

// Thrown from an observer, to leave a call before its commits.
struct Stopped {};

template <class Test>
std::optional<int64_t> first_index(const Array& x, Test test) {
  for (int64_t i = 0; is_float(x.dtype()) && i < x.size(); ++i) {
    if (test(i)) return i;
  }
  return std::nullopt;
}

std::optional<int64_t> first_non_finite(const Array& x) {
  return first_index(x, [&](int64_t i) { return !std::isfinite(x[i].real); });
}

// NaN is worse than an infinity, which is worse than a number.
int badness(const Array& x, int64_t i) {
  if (!is_float(x.dtype()) || std::isfinite(x[i].real)) return 0;
  return std::isnan(x[i].real) ? 2 : 1;
}

// The first element that is worse than anything that it was computed from.
std::optional<int64_t> first_produced(const Node& node, const Array& value, const std::vector<Array>& args) {
  const bool elementwise = node.is<prim::Map>() || node.is<prim::Convert>();
  int worst = 0;
  for (const Array& arg : args) {
    for (int64_t i = 0; !elementwise && i < arg.size(); ++i) worst = std::max(worst, badness(arg, i));
  }
  return first_index(value, [&](int64_t i) {
    const int own = badness(value, i);
    return own > worst &&
           (!elementwise || std::ranges::all_of(args, [&](const Array& x) { return own > badness(x, i); }));
  });
}

// Padding, the maximum of nothing and a masked row's log-sum-exp are infinite by design.
bool is_deliberate(const Node& node) {
  return node.args.empty() || node.is<prim::View>() || (node.is<prim::Result>() && node.origin.phase == Phase::Forward);
}

// An Observer that does the search.
class NonFiniteSearch {
 public:
  // With `result`, it looks only for the cause of that one of the program's outputs and commits.
  NonFiniteSearch(const Model& model, Search search, std::optional<size_t> result = std::nullopt)
      : search_(search), result_(result) {
    for (const TensorDecl& declared : model.tensors) {
      if (allows_missing(declared.table)) with_missing_values_.insert(declared.name);
    }
  }

  void operator()(const Inspector& inspector, size_t next_kernel) {
    if (fault) return;
    passes_ = inspector.passes();
    next_kernel == 0 ? begin(inspector) : finish_kernel(inspector, next_kernel - 1);
    const std::vector<Kernel>& kernels = plan_->kernels;
    if (fault || next_kernel == kernels.size()) return;
    if (kernels[next_kernel].is_loop_marker()) return carry_taints(plan_->program.graph[kernels[next_kernel].nodes[0]]);
    inputs_ = read_inputs(inspector, next_kernel);
    // Commits cannot be undone, so all are evaluated before the first one runs.
    if (!kernels[next_kernel].is_commit || (next_kernel > 0 && kernels[next_kernel - 1].is_commit)) return;
    for (size_t kernel = next_kernel; kernel < kernels.size() && !fault; ++kernel)
      scan(nodes_of(stored_[kernel]), read_inputs(inspector, kernel), kernel);
  }

  std::optional<Fault> fault;
  NodeId culprit = kNoNode;  // The fault's node in the plan's program,
  WrongElement element;      // and its first such element, with nothing to compare it to.

 private:
  // Where a value's NaNs and infinities come from.
  struct Taint {
    NodeId source = kNoNode;
    bool is_deliberate = false;
    std::optional<size_t> kernel{};
    int64_t index = 0;
    double value = 0;
    Passes passes{};
  };

  void begin(const Inspector& inspector) {
    plan_ = &inspector.plan();
    const Graph& graph = plan_->program.graph;
    std::vector<NodeId> results = results_of(plan_->program);
    if (result_ && *result_ < plan_->program.outputs.size()) results = {results[*result_]};
    stored_ = values_stored(*plan_);
    taints_.resize(graph.size());
    is_result_.resize(graph.size());
    for (NodeId id : results) {
      for (is_result_[id] = true; graph[id].is<prim::Reshape>(); is_result_[id] = true) id = graph[id].args[0];
    }
    is_visible_ = is_result_;
    const std::vector<bool> needed = ancestors_of(graph, results);
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const auto [carried, next] :
           graph[id].is<prim::LoopEnd>() ? carried_by(graph[id]) : std::vector<CarriedPair>())
        next_of_[carried] = next;
      for (const NodeId arg : data_args(graph[id])) {
        if (needed[id] && graph[arg].origin.source != graph[id].origin.source) is_visible_[arg] = true;
      }
    }
    const NodeValues slots = read_slots(inspector);
    for (const auto& [id, value] : slots) note(id, Array(value), {}, std::nullopt);
    if (plan_->kernels.empty()) return scan(results, slots, std::nullopt);
    for (const Buffer& buffer : plan_->buffers) {
      if (buffer.kind == Buffer::Kind::Constant) scan({buffer.node}, {}, std::nullopt);
    }
  }

  void scan(const std::vector<NodeId>& wanted, const NodeValues& inputs, std::optional<size_t> kernel) {
    const Graph& graph = plan_->program.graph;
    const auto compute = [&](NodeId id, const std::vector<Array>& args) {
      const Node& node = graph[id];
      if (fault) return Array(node.dtype, node.shape);
      if (node.is<prim::Carried>() || node.is<prim::Last>()) carry_taint(node.is<prim::Last>() ? node.args[0] : id);
      Array value = reference::evaluate_node(node, args);
      if (kernel) value = numerics::in_device_precision(value);
      note(id, is_result_[id] ? numerics::rounded_to(value.dtype(), value) : value, args, kernel);
      return value;
    };
    reference::evaluate_each<Array>(graph, wanted, given_by(inputs), compute, &passes_);
  }

  const Taint& taint_of(NodeId id) const {
    const Graph& graph = plan_->program.graph;
    while (taints_[id].source == kNoNode && shares_memory(graph[id])) id = graph[id].args[0];
    return taints_[id];
  }

  void carry_taint(NodeId carried) {
    const Taint& next = taint_of(next_of_.at(carried));
    if (next.source != kNoNode) taints_[carried] = next;
  }

  void carry_taints(const Node& marker) {
    if (!marker.is<prim::LoopEnd>()) return;
    for (const CarriedPair pair : carried_by(marker)) carry_taint(pair.carried);
  }

  void note(NodeId id, const Array& value, const std::vector<Array>& args, std::optional<size_t> kernel) {
    const std::optional<int64_t> first = first_non_finite(value);
    if (fault || !first) return;
    const Graph& graph = plan_->program.graph;
    const Node& node = graph[id];
    Taint& taint = taints_[id];
    for (const NodeId arg : data_args(node)) {
      const Taint& passed = taint_of(arg);
      if (passed.source != kNoNode && (taint.source == kNoNode || taint.is_deliberate)) taint = passed;
    }
    const std::optional<int64_t> produced = first_produced(node, value, args);
    if (taint.source == kNoNode || (produced && taint.is_deliberate && !args.empty())) {
      const auto nan = first_index(value, [&](int64_t i) { return std::isnan(value[i].real); });
      const auto* input = node.as<prim::Input>();
      const bool is_bad_input =
          input != nullptr && nan && !with_missing_values_.contains(plan_->program.slots[input->slot].name);
      const int64_t index = is_bad_input ? *nan : produced.value_or(*first);
      taint = {id, is_deliberate(node) && !is_bad_input, kernel, index, value[index].real, passes_};
    }
    if (is_result_[id] || (is_visible_[id] && !taint.is_deliberate)) report(taint);
  }

  void finish_kernel(const Inspector& inspector, size_t kernel) {
    if (plan_->kernels[kernel].is_commit) return;
    if (plan_->kernels[kernel].is_loop_marker()) {
      for (const BufferId id : results_of_marker(plan_->kernels[kernel]).second)
        note(plan_->buffers[id].node, Array(inspector.read(id)), {}, kernel);
      return;
    }
    std::vector<Tensor> values;
    for (const StoredValue& stored : stored_[kernel])
      values.push_back(stored.extract(plan_->program.graph, inspector.read(stored.buffer)));
    if (search_ == Search::StoredValues &&
        std::ranges::all_of(values, [](const Tensor& x) { return numerics::is_finite(x); }))
      return;
    scan(nodes_of(stored_[kernel]), inputs_, kernel);
    // The device has the last word: it rounds what it stores, and it may be wrong.
    for (size_t i = 0; const StoredValue& stored : stored_[kernel]) {
      const Array value(values[i++]);
      note(stored.node, value, {}, kernel);
      if (const NodeId whole = plan_->buffers[stored.buffer].node; whole != stored.node) note(whole, value, {}, kernel);
    }
  }

  void report(const Taint& taint) {
    culprit = taint.source;
    const Node& node = plan_->program.graph[culprit];
    element = {node.dtype, node.shape, taint.index, Scalar::of_real(taint.value)};
    fault = fault_at(Fault::Kind::NonFinite, *plan_, culprit, taint.kernel,
                     fmt::format("{} {}{}", node.args.empty() ? "holds" : "is the first to produce",
                                 std::isnan(taint.value) ? "NaN" : (taint.value > 0 ? "infinity" : "-infinity"),
                                 node.shape.empty() ? "" : ", at " + format_shape(element.position())));
    fault->passes = taint.passes;
  }

  Search search_;
  std::optional<size_t> result_;
  std::set<std::string> with_missing_values_;
  const Plan* plan_ = nullptr;
  std::vector<std::vector<StoredValue>> stored_;
  std::vector<bool> is_result_;
  std::vector<bool> is_visible_;  // Whether another of the user's nodes, or the caller, gets the value.
  std::vector<Taint> taints_;
  std::unordered_map<NodeId, NodeId> next_of_;  // Each carried value.
  NodeValues inputs_;
  Passes passes_;
};

// "; t.csv has inf at line 7, column 2", for each such value that may be behind the fault.
std::string trace_to_tables(const Session& session, const Program& program, const Fault& fault) {
  std::string text;
  for (const Slot& slot : program.slots) {
    const NonFiniteValue* found = session.non_finite_in_table(slot.name);
    if (found != nullptr && (!found->is_missing || fault.node.name == slot.name)) text += "; " + found->text;
  }
  return text;
}

}  // namespace

std::optional<Fault> find_non_finite(Session& session, const Step& step, Search search) {
  NonFiniteSearch watch(session.model(), search);
  try {
    session.call(step, [&](Inspector& inspector, size_t next_kernel) {
      watch(inspector, next_kernel);
      if (watch.fault) {
        watch.fault->device = inspector.device().id;
        watch.fault->detail += trace_to_tables(session, inspector.plan().program, *watch.fault);
      }
      const std::vector<Kernel>& kernels = inspector.plan().kernels;
      if (watch.fault || next_kernel == kernels.size() || kernels[next_kernel].is_commit) throw Stopped{};
    });
  } catch (const Stopped&) {
    return watch.fault;
  }
  return std::nullopt;
}

CallResult call_checking_finite(Session& session, const Step& step) {
  NonFiniteSearch watch(session.model(), Search::EveryNode);
  return session.call(step, [&](Inspector& inspector, size_t next_kernel) {
    watch(inspector, next_kernel);
    if (!watch.fault) return;
    throw Error(ErrorKind::Mismatch,
                watch.fault->headline() + trace_to_tables(session, inspector.plan().program, *watch.fault));
  });
}

Fault trace_non_finite(const Trial& trial, size_t call, std::optional<size_t> result,
                       const std::shared_ptr<Device>& other) {
  NonFiniteSearch watch(*trial.model, Search::StoredValues, result);
  Graph graph;
  NodeValues slots;
  Runner(trial).run(call, [&](Inspector& inspector, size_t next_kernel) {
    if (next_kernel == 0) {
      graph = inspector.plan().program.graph;
      slots = read_slots(inspector);
    }
    watch(inspector, next_kernel);
  });
  if (!watch.fault) return {.kind = Fault::Kind::NonFinite, .detail = "a value is not finite"};

  Fault fault = *watch.fault;
  if (LoopScopes(graph).of(watch.culprit) != kNoNode) return fault;
  WrongElement& element = fault.element.emplace(watch.element);
  const double exact = reference::evaluate(graph, {watch.culprit}, given_by(slots)).values[0][element.index].real;
  element.reference = Scalar::of_real(exact);
  element.other = element_on(other, graph, watch.culprit, slots, element.index);
  if (const auto id =
          std::isfinite(exact) ? find_underflow(graph, slots, watch.culprit, element.index) : std::nullopt) {
    fault.detail +=
        fmt::format(", after {} underflows {}", graph.describe(graph[*id].origin), name_of(graph[*id].dtype));
  }
  return fault;
}

}  // namespace gradc::diagnose
