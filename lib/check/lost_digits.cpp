#include "check/lost_digits.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "check/compare.h"
#include "check/jitter.h"
#include "check/magnifier.h"
#include "check/scales.h"
#include "graph/evaluate.h"
#include "support/text.h"

namespace gradc {
namespace {

using reference::Array;

// The error, as a share of the result, at which no digit is left. A gradient is of use while its direction holds.
constexpr double kLostShare = 0.25;
constexpr double kLostGradientShare = 0.5;
// An error this far below a typical gradient of the model does not turn the step that they make together.
constexpr double kHarmlessShare = 1.0 / 16;
constexpr int64_t kFewestIntegers = 8;  // Fewer may all differ by ties alone.
constexpr int64_t kFewFlips = 8;        // One in this many.
constexpr double kSampleSpread = 16;    // How far one sample of noise may fall short of another.

// A call's graph as it was written, on the inputs that a device held.
class WrittenCall {
 public:
  WrittenCall(const Trial& trial, size_t call, const Findings& findings, Session& session) {
    const Step& step = trial.steps[call];
    CallProgram built = build_call(*trial.model, session.variables(), step.call, step.update,
                                   {.interprets_graph = true}, trial.session.seed);
    plan_.program = std::move(built.program);
    half_products_ = step.call.options.half_products;
    outputs_ = built.wiring.outputs.size();
    gradients_ = built.wiring.gradients.size();
    const Program& compiled = findings.plan.program;
    for (const auto& [id, value] : findings.slots) {
      held_[compiled.slots[compiled.graph[id].as<prim::Input>()->slot].name] = value;
    }
  }

  const Plan& plan() const { return plan_; }  // With no kernels.
  const Graph& graph() const { return plan_.program.graph; }
  bool half_products() const { return half_products_; }
  bool is_gradient(size_t result) const { return result >= outputs_ && result < outputs_ + gradients_; }

  // None for an updated param, which is judged by its gradient: an optimizer may scale pure noise up to a full step.
  NodeId node_of(size_t result, const std::string& name) const {
    const Program& program = plan_.program;
    if (result < outputs_ + gradients_) return program.outputs[result];
    for (const Commit& commit : program.commits) {
      const Slot& slot = program.slots[commit.slot];
      if (!slot.is_param && "next." + slot.name == name) return commit.value;
    }
    return kNoNode;
  }

  // A slot that the compiler found no use for was never sent, and any value will do.
  std::optional<Array> input(NodeId id) const {
    const Node& node = graph()[id];
    if (!node.is<prim::Input>()) return std::nullopt;
    const auto found = held_.find(plan_.program.slots[node.as<prim::Input>()->slot].name);
    return found != held_.end() ? Array(found->second) : Array(node.dtype, node.shape);
  }

  reference::Given inputs() const {
    return [this](NodeId id) { return input(id); };
  }

  // With casts that do not round. Inputs move by `input_ulps`, and with `precision`, each node as if rounded to that.
  std::vector<Array> smoothly(const std::vector<NodeId>& wanted, double input_ulps,
                              std::optional<DType> precision) const {
    const auto given = [&](NodeId id) {
      const std::optional<Array> value = input(id);
      if (!value || input_ulps == 0) return value;
      const DType dtype = half_products_ && value->dtype() == DType::F32 ? DType::F16 : value->dtype();
      return std::optional(jittered(*value, input_ulps * precision_of(dtype).epsilon, 0));
    };
    return evaluate_in_order<Array>(graph(), wanted, given, [&](NodeId id, const std::vector<Array>& args) {
      Node node = graph()[id];
      if (node.is<prim::Convert>() && is_float(node.dtype)) node.primitive = prim::Convert{.rounds = false};
      return precision ? evaluate_jittered(node, args, id, precision) : reference::evaluate_node(node, args);
    });
  }

 private:
  Plan plan_;
  bool half_products_ = false;
  size_t outputs_ = 0;
  size_t gradients_ = 0;
  std::map<std::string, Tensor> held_;
};

// A result that may have lost its digits.
struct Doubt {
  size_t result = 0;
  NodeId node = kNoNode;
  Array want{};
  bool is_inherited = false;  // The call is right for its inputs, and the loss came with its state.
  bool is_zero = false;
};

std::vector<NodeId> nodes_in_doubt(const std::vector<Doubt>& doubts) {
  std::vector<NodeId> nodes;
  for (const Doubt& doubt : doubts) nodes.push_back(doubt.node);
  return nodes;
}

// An error of at least `harmless` that leaves no digit.
bool has_no_digit(const Tensor& got, const Tensor& want, double share, double harmless) {
  const Comparison comparison = compare_at_scale(got, want);
  if (comparison.passed() || got.shape() != want.shape()) return false;
  if (!is_float(want.dtype())) return comparison.count >= kFewestIntegers && 2 * comparison.failures > comparison.count;
  const auto [size, error] = departure_of(Array(got), Array(want));
  return error > harmless && error >= share * size;
}

double typical_gradient(const WrittenCall& call, const NamedTensors& results) {
  std::vector<double> sizes;
  for (size_t i = 0; i < results.size(); ++i) {
    if (call.is_gradient(i)) sizes.push_back(Scales(results[i].second, DType::F64).whole());
  }
  std::ranges::sort(sizes);
  return sizes.empty() ? 0 : sizes[sizes.size() / 2];
}

// A zero is as small as the errors that go into it, and grows when they do. A chaotic value is as large as its error
// too, but more error leaves it the same size.
void mark_zeros(const WrittenCall& call, const NamedTensors& got, std::vector<Doubt>& doubts) {
  const std::vector<NodeId> nodes = nodes_in_doubt(doubts);
  const std::vector<Array> exact = call.smoothly(nodes, 0, std::nullopt);
  // How far each moves. A run is made only if it is needed.
  const auto moves = [&](double input_ulps, std::optional<DType> precision) {
    return [&, input_ulps, precision, moved = std::vector<Array>()](size_t i) mutable {
      if (moved.empty()) moved = call.smoothly(nodes, input_ulps, precision);
      return departure_of(moved[i], exact[i]).error;
    };
  };
  auto in_f64 = moves(0, DType::F64);
  auto in_f32 = moves(0, DType::F32);
  auto by_an_ulp = moves(1, std::nullopt);
  auto by_many_ulps = moves(64, std::nullopt);
  for (size_t i = 0; i < doubts.size(); ++i) {
    if (!is_float(exact[i].dtype())) continue;
    const double size = departure_of(exact[i], exact[i]).size;
    const double error = departure_of(Array(got[doubts[i].result].second), doubts[i].want).error;
    const bool is_exactly_zero = size == 0 || (kSampleSpread * in_f64(i) >= size && in_f32(i) >= 1024 * size);
    doubts[i].is_zero = is_exactly_zero || (kSampleSpread * by_an_ulp(i) >= error && by_many_ulps(i) >= 4 * size);
  }
}

// In exact arithmetic, but the backward pass takes the side of each kink that a rounded run took, where few differ.
std::vector<Array> with_rounded_kinks(const WrittenCall& call, const std::vector<NodeId>& wanted) {
  using Pair = std::pair<Array, Array>;  // Exact, and rounded.
  const auto given = [&](NodeId id) {
    const std::optional<Array> value = call.input(id);
    return value ? std::optional(Pair(*value, *value)) : std::nullopt;
  };
  const auto compute = [&](NodeId id, const std::vector<Pair>& args) {
    const Node& node = call.graph()[id];
    std::vector<Array> exact_args;
    std::vector<Array> rounded_args;
    for (const auto& [exact, rounded] : args) {
      const bool borrows = node.origin.phase == Phase::Backward && exact.dtype() == DType::Bool &&
                           compare_tensors(rounded.rounded(), exact.rounded(), {}).failures <= exact.size() / kFewFlips;
      exact_args.push_back(borrows ? rounded : exact);
      rounded_args.push_back(rounded);
    }
    rounded_args = as_operands(node, std::move(rounded_args), call.half_products());
    return Pair(reference::evaluate_node(node, exact_args),
                Array(reference::evaluate_node(node, rounded_args).rounded()));
  };
  std::vector<Array> values;
  for (const Pair& pair : evaluate_in_order<Pair>(call.graph(), wanted, given, compute)) values.push_back(pair.first);
  return values;
}

// Each ReLU that flips within rounding changes the gradients of all that comes before it, and in a deep f16 network
// that adds up. The result is still the right gradient of a point nearby.
void drop_those_from_kinks(const WrittenCall& call, const NamedTensors& got, std::vector<Doubt>& doubts) {
  if (std::ranges::none_of(doubts, [&](const Doubt& doubt) { return call.is_gradient(doubt.result); })) return;
  const std::vector<Array> flipped = with_rounded_kinks(call, nodes_in_doubt(doubts));
  std::vector<Doubt> left;
  for (size_t i = 0; i < doubts.size(); ++i) {
    const Doubt& doubt = doubts[i];
    const double error = departure_of(Array(got[doubt.result].second), doubt.want).error;
    if (doubt.is_inherited || 4 * departure_of(flipped[i], doubt.want).error < error) left.push_back(doubt);
  }
  doubts = std::move(left);
}

Fault fault_of(const WrittenCall& call, const Doubt& doubt, const std::string& name, const Tensor& got) {
  const Graph& graph = call.graph();
  const Magnifier found = find_magnifier(graph, doubt.node, call.inputs(), call.half_products());
  std::string detail = "magnifies ";
  detail += found.operand != kNoNode ? "the rounding in " + graph.describe(graph[found.operand].origin) : "rounding";
  if (doubt.is_inherited) {
    detail += " in call after call";
  } else if (found.gain * found.gain < found.total_gain) {
    detail += ", the most of many nodes that do";
  }
  detail += fmt::format(", and so {} has no digit left", in_quotes(name));
  Fault fault = fault_at(Fault::Kind::LostDigits, call.plan(), found.node, std::nullopt, std::move(detail));
  const Comparison comparison = compare_at_scale(got, doubt.want.rounded());
  if (const auto& worst = comparison.worst; worst && !doubt.is_inherited) {
    fault.element = {.dtype = got.dtype(),
                     .position = unravel_index(worst->index, got.shape()),
                     .got = worst->got,
                     .reference = is_float(got.dtype()) ? Scalar::of_real(doubt.want[worst->index].real) : worst->want,
                     .failures = comparison.failures,
                     .count = comparison.count};
  }
  return fault;
}

}  // namespace

std::optional<Fault> DigitWatch::check(size_t call, const Findings& findings, Session& session, const NamedTensors& got,
                                       const NamedTensors& other, bool looks_at_all) {
  std::vector<Doubt> doubts;
  for (size_t i = 0; i < got.size(); ++i) {
    if (looks_at_all || has_no_digit(got[i].second, other.at(i).second, kLostShare, 0)) doubts.push_back({i});
  }
  if (doubts.empty()) return std::nullopt;

  const WrittenCall written(trial_, call, findings, session);
  const double harmless = kHarmlessShare * typical_gradient(written, other);
  const auto is_lost = [&](size_t result, const Tensor& want) {
    return written.is_gradient(result) ? has_no_digit(got[result].second, want, kLostGradientShare, harmless)
                                       : has_no_digit(got[result].second, want, kLostShare, 0);
  };
  for (Doubt& doubt : doubts) doubt.node = written.node_of(doubt.result, got[doubt.result].first);
  std::erase_if(doubts, [&](const Doubt& doubt) {
    return doubt.node == kNoNode || !(looks_at_all || is_lost(doubt.result, other[doubt.result].second));
  });

  // Training sends any two devices their own ways, and is none the worse.
  const bool has_trained = std::ranges::any_of(std::span(trial_.steps).first(call),
                                               [](const Step& step) { return step.update.has_value(); });
  const bool may_inherit = call > 0 && !has_trained && !has_seen_zero_;
  const std::vector<Array> exact =
      reference::evaluate(written.graph(), nodes_in_doubt(doubts), written.inputs()).values;
  for (size_t i = 0; i < doubts.size(); ++i) {
    Doubt& doubt = doubts[i];
    doubt.is_inherited = !is_lost(doubt.result, exact[i].rounded());
    doubt.want = doubt.is_inherited ? Array(other[doubt.result].second) : exact[i];
  }
  std::erase_if(doubts, [&](const Doubt& doubt) {
    return doubt.is_inherited && !(may_inherit && is_lost(doubt.result, other[doubt.result].second));
  });

  drop_those_from_kinks(written, got, doubts);
  mark_zeros(written, got, doubts);
  has_seen_zero_ |= std::ranges::any_of(doubts, &Doubt::is_zero);
  const auto lost = std::ranges::find(doubts, false, &Doubt::is_zero);
  if (lost == doubts.end()) return std::nullopt;
  return fault_of(written, *lost, got[lost->result].first, got[lost->result].second);
}

}  // namespace gradc
