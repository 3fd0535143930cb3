#include "diagnose/non_finite.h"

#include <algorithm>
#include <cmath>

#include "graph/evaluate.h"
#include "numerics/compare.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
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

// As a device holds the value: a narrow float is computed in f32, and may stay so until it is stored.
Array in_device_precision(const Array& value) {
  if (compute_type(value.dtype()) != DType::F32) return value;
  Array rounded(value.dtype(), value.shape());
  for (int64_t i = 0; i < value.size(); ++i) rounded[i].real = static_cast<float>(value[i].real);
  rounded.further_results = value.further_results;
  return rounded;
}

// Padding, the maximum of nothing and a masked row's log-sum-exp are infinite by design.
bool is_deliberate(const Node& node) {
  return node.args.empty() || node.is<prim::View>() || (node.is<prim::Result>() && node.origin.phase == Phase::Forward);
}

}  // namespace

void FiniteWatch::operator()(Executable& executable, size_t next_kernel) {
  if (fault) return;
  next_kernel == 0 ? begin(executable) : finish_kernel(executable, next_kernel - 1);
  if (fault || next_kernel == plan_->kernels.size()) return;
  inputs_ = read_inputs(executable, next_kernel);
  // Commits cannot be undone, so all are evaluated before the first one runs.
  const std::vector<Kernel>& kernels = plan_->kernels;
  if (!kernels[next_kernel].is_commit || (next_kernel > 0 && kernels[next_kernel - 1].is_commit)) return;
  for (size_t kernel = next_kernel; kernel < kernels.size() && !fault; ++kernel) {
    std::vector<NodeId> nodes;
    std::ranges::transform(written_[kernel], std::back_inserter(nodes), &Written::node);
    scan(nodes, read_inputs(executable, kernel), kernel);
  }
}

void FiniteWatch::begin(const Executable& executable) {
  plan_ = &executable.plan();
  const Graph& graph = plan_->program.graph;
  std::vector<NodeId> results = results_of(plan_->program);
  if (result_ && *result_ < plan_->program.outputs.size()) results = {results[*result_]};
  written_ = values_written(*plan_);
  taints_.resize(graph.size());
  is_result_.resize(graph.size());
  for (NodeId id : results) {
    for (is_result_[id] = true; graph[id].is<prim::Reshape>(); is_result_[id] = true) id = graph[id].args[0];
  }
  is_visible_ = is_result_;
  const std::vector<bool> needed = ancestors_of(graph, results);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId arg : data_args(graph[id])) {
      if (needed[id] && graph[arg].origin.source != graph[id].origin.source) is_visible_[arg] = true;
    }
  }
  const NodeValues slots = read_slots(executable);
  for (const auto& [id, value] : slots) note(id, Array(value), {}, std::nullopt);
  if (executable.device().target().interprets_graph) return scan(results, slots, std::nullopt);
  for (const Buffer& buffer : plan_->buffers) {
    if (buffer.home == Buffer::Home::Constant) scan({buffer.node}, {}, std::nullopt);
  }
}

void FiniteWatch::scan(const std::vector<NodeId>& wanted, const NodeValues& inputs, std::optional<size_t> kernel) {
  const Graph& graph = plan_->program.graph;
  evaluate_in_order<Array>(graph, wanted, given_by(inputs), [&](NodeId id, const std::vector<Array>& args) {
    if (fault) return Array();
    Array value = reference::evaluate_node(graph[id], args);
    if (kernel) value = in_device_precision(value);
    note(id, is_result_[id] ? Array(value.rounded()) : value, args, kernel);
    return value;
  });
}

void FiniteWatch::note(NodeId id, const Array& value, const std::vector<Array>& args, std::optional<size_t> kernel) {
  const std::optional<int64_t> first = first_non_finite(value);
  if (fault || !first) return;
  const Graph& graph = plan_->program.graph;
  const Node& node = graph[id];
  Taint& taint = taints_[id];
  for (NodeId arg : data_args(node)) {
    while (taints_[arg].source == kNoNode && graph[arg].is<prim::Reshape>()) arg = graph[arg].args[0];
    const Taint& passed = taints_[arg];
    if (passed.source != kNoNode && (taint.source == kNoNode || taint.is_deliberate)) taint = passed;
  }
  const std::optional<int64_t> produced = first_produced(node, value, args);
  if (taint.source == kNoNode || (produced && taint.is_deliberate && !args.empty())) {
    const auto nan = first_index(value, [&](int64_t i) { return std::isnan(value[i].real); });
    const bool is_bad_input = node.is<prim::Input>() && nan;
    const int64_t index = is_bad_input ? *nan : produced.value_or(*first);
    taint = {id,
             is_deliberate(node) && !is_bad_input,
             kernel,
             {.dtype = node.dtype,
              .position = unravel_index(index, node.shape),
              .got = Scalar::of_real(value[index].real),
              .count = node.size()}};
  }
  if (is_result_[id] || (is_visible_[id] && !taint.is_deliberate)) report(taint);
}

void FiniteWatch::finish_kernel(const Executable& executable, size_t kernel) {
  if (plan_->kernels[kernel].is_commit) return;
  std::vector<NodeId> nodes;
  std::vector<Array> stored;
  for (const Written& written : written_[kernel]) {
    nodes.push_back(written.node);
    stored.emplace_back(written.extract(plan_->program.graph, executable.read(written.buffer)));
  }
  const auto is_finite = [](const Array& value) { return !first_non_finite(value); };
  if (search_ == Search::StoredValues && std::ranges::all_of(stored, is_finite)) return;
  scan(nodes, inputs_, kernel);
  // The device has the last word: it rounds what it stores, and it may be wrong.
  for (size_t i = 0; i < nodes.size(); ++i) {
    note(nodes[i], stored[i], {}, kernel);
    const NodeId whole = plan_->buffers[written_[kernel][i].buffer].node;
    if (whole != nodes[i]) note(whole, stored[i], {}, kernel);
  }
}

void FiniteWatch::report(const Taint& taint) {
  const Node& node = plan_->program.graph[taint.source];
  const double value = taint.element.got.real;
  const std::string what = std::isnan(value) ? "NaN" : (value > 0 ? "infinity" : "-infinity");
  const Shape& position = taint.element.position;
  culprit = taint.source;
  element = taint.element;
  fault = fault_at(Fault::Kind::NonFinite, *plan_, taint.source, taint.kernel,
                   fmt::format("{} {}{}", node.args.empty() ? "holds" : "is the first to produce", what,
                               position.empty() ? "" : ", at " + format_shape(position)));
}

bool is_finite(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!std::isfinite(tensor.at(i).real)) return false;
  }
  return true;
}

std::optional<Fault> find_non_finite(Session& session, const Step& step, Search search) {
  FiniteWatch watch(search);
  try {
    session.call(step, [&](Executable& executable, size_t next_kernel) {
      watch(executable, next_kernel);
      if (watch.fault) watch.fault->device = executable.device().info().id;
      const std::vector<Kernel>& kernels = executable.plan().kernels;
      if (watch.fault || next_kernel == kernels.size() || kernels[next_kernel].is_commit) throw Stopped{};
    });
  } catch (const Stopped&) {
    return watch.fault;
  }
  return std::nullopt;
}

CallResult call_checking_finite(Session& session, const Step& step) {
  FiniteWatch watch(Search::EveryNode);
  return session.call(step, [&](Executable& executable, size_t next_kernel) {
    watch(executable, next_kernel);
    if (watch.fault) throw Error(ExitStatus::Mismatch, watch.fault->headline());
  });
}

}  // namespace gradc
