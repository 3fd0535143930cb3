// Finds a result that rounding has left with no right digit, though every kernel is right, and the node that did it.
//
// A result that is zero has no digits to lose. So this passes over one that is zero in exact arithmetic, as the
// gradient of a bias before a batch norm is, and one that is zero to within the rounding of its inputs, as a gradient
// at a minimum is. It also passes over the errors that come of ties, kinks and masks.
#include "diagnose/searches.h"

#include <algorithm>
#include <utility>

#include "backends/reference/evaluate.h"
#include "diagnose/uncompiled_call.h"
#include "numerics/error_growth.h"
#include "numerics/scales.h"
#include "numerics/simulated_rounding.h"
#include "support/text.h"

namespace gradc::diagnose {
namespace {

using reference::Array;

// The error, as a share of the result, at which no digit is left. A gradient is of use while its direction holds.
constexpr double kLostShare = 0.25;
constexpr double kLostGradientShare = 0.5;
// An error this far below a typical gradient of the model does not turn the step that they make together.
constexpr double kHarmlessShare = 1.0 / 16;
constexpr double kSampleSpread = 16;  // How far one sample of noise may fall short of another.
constexpr int64_t kFewFlips = 8;      // One in this many. More come of values that are lost already.

// A result that may have lost its digits.
struct DoubtedResult {
  size_t index = 0;  // As in an Outcome.
  NodeId node = kNoNode;
  Array want{};
  double error = 0;           // The root mean square of the device's.
  bool is_inherited = false;  // The call is right for its inputs, and the loss came with its state.
  bool is_excused = false;
};

// None for an updated param, which is judged by its gradient: an optimizer may scale pure noise up to a full step.
NodeId node_of_result(const UncompiledCall& call, size_t index, const std::string& name) {
  if (index < call.end_of_gradients) return call.program.outputs[index];
  for (const Commit& commit : call.program.commits) {
    const Slot& slot = call.program.slots[commit.slot];
    if (!slot.is_param && "next." + slot.name == name) return commit.value;
  }
  return kNoNode;
}

// An error of at least `harmless` that leaves no digit.
bool has_no_digit(const Tensor& got, const Tensor& want, double share = kLostShare, double harmless = 0) {
  if (got.shape() != want.shape()) return false;
  if (!is_float(want.dtype())) return 2 * numerics::compare_at_scale(got, want).failures > want.size();
  const auto [size, error] = numerics::rms_error(got, want);
  return error > harmless && error >= share * size && !numerics::compare_at_scale(got, want).passed();
}

double typical_gradient(const UncompiledCall& call, const NamedTensors& results) {
  std::vector<double> sizes;
  for (size_t i = call.first_gradient; i < std::min(call.end_of_gradients, results.size()); ++i)
    sizes.push_back(numerics::Scales(results[i].second, DType::F64).whole());
  std::ranges::sort(sizes);
  return sizes.empty() ? 0 : sizes[sizes.size() / 2];
}

// The nodes that a maximum is taken over, as a softmax begins.
std::vector<bool> find_scores(const Graph& graph) {
  std::vector<bool> is_scores(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* reduction = graph[id].as<prim::Reduce>();
    if (reduction == nullptr || reduction->function != Function::Max || !is_float(graph[id].dtype)) continue;
    NodeId scores = graph[id].args[0];
    while (graph[scores].is<prim::Alias>() || graph[scores].is<prim::Reshape>()) scores = graph[scores].args[0];
    is_scores[scores] = true;
  }
  return is_scores;
}

// Scores that are masked take their values from `rounded`, unless all are.
Array with_rounded_masks(const Array& exact, const Array& rounded) {
  const auto is_masked = [](reference::Number score) { return score.real <= -numerics::kLeastMask; };
  if (exact.size() == 0 || std::all_of(&exact[0], &exact[0] + exact.size(), is_masked)) return exact;
  return numerics::with_reals(exact, [&](int64_t i) { return (is_masked(exact[i]) ? rounded : exact)[i].real; });
}

// Excuses the errors that come of two kinds of rounding that healthy networks have, by evaluating with those alone:
// - Each ReLU that flips changes the gradients of all that comes before it, and in a deep f16 network that adds up.
//   They are still the right gradients of a point nearby.
// - A mask absorbs the scores of a row of padding, whose softmax nobody wants.
void excuse_kinks_and_masks(const UncompiledCall& call, std::vector<DoubtedResult>& doubts) {
  const Graph& graph = call.program.graph;
  const std::vector<bool> is_scores = find_scores(graph);
  struct Both {
    Array value;
    Array rounded = value;
  };
  const auto given = [inputs = call.inputs()](NodeId id) {
    const std::optional<Array> value = inputs(id);
    return value ? std::optional(Both{*value}) : std::nullopt;
  };
  const auto compute = [&](NodeId id, const std::vector<Both>& args) {
    const Node& node = graph[id];
    std::vector<Array> exact_args;
    std::vector<Array> rounded_args;
    for (const auto& [exact, rounded] : args) {
      const bool borrows =
          node.origin.phase == Phase::Backward && exact.dtype() == DType::Bool &&
          numerics::compare_tensors(rounded.rounded(), exact.rounded(), {}).failures <= exact.size() / kFewFlips;
      exact_args.push_back(borrows ? rounded : exact);
      rounded_args.push_back(rounded);
    }
    const Array exact = reference::evaluate_node(node, exact_args);
    const Array rounded(
        reference::evaluate_node(node, numerics::as_operands(graph, id, rounded_args, call.matmul_precision))
            .rounded());
    return Both{is_scores[id] ? with_rounded_masks(exact, rounded) : exact, rounded};
  };
  const auto moved = reference::evaluate_each<Both>(graph, nodes_of(doubts), given, compute);
  for (size_t i = 0; DoubtedResult & doubt : doubts) {
    const double explained = numerics::rms_error(moved[i++].value, doubt.want).error;
    doubt.is_excused = !(doubt.is_inherited || 4 * explained < doubt.error);
  }
}

// With casts that do not round. Inputs move by `input_ulps`, and with `format`, each node as if rounded to that.
std::vector<Array> evaluate_with_noise(const UncompiledCall& call, const std::vector<NodeId>& wanted, double input_ulps,
                                       std::optional<DType> format) {
  const auto given = [&, inputs = call.inputs()](NodeId id) {
    const std::optional<Array> value = inputs(id);
    if (!value || input_ulps == 0) return value;
    const DType dtype = numerics::as_coarse_as(value->dtype(), call.matmul_precision);
    return std::optional(numerics::perturbed(*value, input_ulps * numerics::precision_of(dtype).epsilon, 0));
  };
  return reference::evaluate_each<Array>(
      call.program.graph, wanted, given, [&](NodeId id, const std::vector<Array>& args) {
        Node node = call.program.graph[id];
        if (node.is<prim::Convert>() && is_float(node.dtype)) node.primitive = prim::Convert{.rounds = false};
        return format ? numerics::evaluate_perturbed(node, args, id, format) : reference::evaluate_node(node, args);
      });
}

// A zero is as small as the errors that go into it, and grows when they do. A chaotic value is as large as its error
// too, but more error leaves it the same size.
void excuse_zeros(const UncompiledCall& call, std::vector<DoubtedResult>& doubts) {
  const std::vector<NodeId> nodes = nodes_of(doubts);
  const std::vector<Array> exact = evaluate_with_noise(call, nodes, 0, std::nullopt);
  // How far each moves. A run is made only if it is needed.
  const auto moves = [&](double input_ulps, std::optional<DType> format) {
    return [&, input_ulps, format, moved = std::vector<Array>()](size_t i) mutable {
      if (moved.empty()) moved = evaluate_with_noise(call, nodes, input_ulps, format);
      return numerics::rms_error(moved[i], exact[i]).error;
    };
  };
  auto in_f64 = moves(0, DType::F64);
  auto in_f32 = moves(0, DType::F32);
  auto by_an_ulp = moves(1, std::nullopt);
  auto by_many_ulps = moves(64, std::nullopt);
  for (size_t i = 0; i < doubts.size(); ++i) {
    if (!is_float(exact[i].dtype())) continue;
    const double size = numerics::rms_error(exact[i], exact[i]).size;
    const bool is_exactly_zero = size == 0 || (kSampleSpread * in_f64(i) >= size && in_f32(i) >= 1024 * size);
    doubts[i].is_excused =
        is_exactly_zero || (kSampleSpread * by_an_ulp(i) >= doubts[i].error && by_many_ulps(i) >= 4 * size);
  }
}

Fault lost_digits_fault(const Graph& graph, const DoubtedResult& doubt, const numerics::ErrorGrowth& growth,
                        const std::string& name, const Tensor& got) {
  std::string detail = "magnifies ";
  detail += growth.operand != kNoNode ? "the rounding in " + graph.describe(graph[growth.operand].origin) : "rounding";
  if (doubt.is_inherited) {
    detail += " in call after call";
  } else if (growth.gain * growth.gain < growth.total_gain) {
    detail += ", the most of many nodes that do";
  }
  detail += fmt::format(", and so {} has no digit left", in_quotes(name));
  Fault fault = fault_at(Fault::Kind::LostDigits, graph, growth.node, std::move(detail));
  const numerics::Comparison comparison = numerics::compare_at_scale(got, doubt.want.rounded());
  if (const auto& worst = comparison.worst; worst && !doubt.is_inherited) {
    fault.element = {
        got.dtype(),        got.shape(), worst->index, worst->got, numerics::unrounded(doubt.want).at(worst->index),
        comparison.failures};
  }
  return fault;
}

}  // namespace

std::optional<Fault> LostDigitsCheck::check(Runner& runner, const CheckedCall& checked, const NamedTensors& other,
                                            bool doubts_all) {
  const NamedTensors& got = checked.outcome.results;
  std::vector<DoubtedResult> doubts(got.size());
  for_each_result(got, [&](size_t i) {
    doubts[i] = {.index = i, .is_excused = !doubts_all && !has_no_digit(got[i].second, other.at(i).second)};
  });
  const auto drop_excused = [&] { std::erase_if(doubts, [](const DoubtedResult& doubt) { return doubt.is_excused; }); };
  drop_excused();
  if (doubts.empty()) return std::nullopt;

  const UncompiledCall call(runner, checked);
  const Graph& graph = call.program.graph;
  const double harmless = kHarmlessShare * typical_gradient(call, other);
  const auto is_lost = [&](const DoubtedResult& doubt, const Tensor& want) {
    const bool is_gradient = doubt.index >= call.first_gradient && doubt.index < call.end_of_gradients;
    const Tensor& value = got[doubt.index].second;
    return is_gradient ? has_no_digit(value, want, kLostGradientShare, harmless) : has_no_digit(value, want);
  };
  const auto is_far_from_other = [&](const DoubtedResult& doubt) { return is_lost(doubt, other[doubt.index].second); };
  for (DoubtedResult& doubt : doubts) doubt.node = node_of_result(call, doubt.index, got[doubt.index].first);
  std::erase_if(doubts, [&](const DoubtedResult& doubt) {
    return doubt.node == kNoNode || !(doubts_all || is_far_from_other(doubt));
  });

  // Training sends any two devices their own ways, and is none the worse.
  const bool has_trained = std::ranges::any_of(std::span(runner.trial().steps).first(checked.call),
                                               [](const Step& step) { return step.update.has_value(); });
  const bool may_inherit = checked.call > 0 && !has_trained && !has_excused_;
  const std::vector<Array> exact = reference::evaluate(graph, nodes_of(doubts), call.inputs()).values;
  for (size_t i = 0; i < doubts.size(); ++i) {
    DoubtedResult& doubt = doubts[i];
    doubt.is_inherited = !is_lost(doubt, exact[i].rounded());
    doubt.is_excused = doubt.is_inherited && !(may_inherit && is_far_from_other(doubt));
    if (doubt.is_excused) continue;
    doubt.want = doubt.is_inherited ? Array(other[doubt.index].second) : exact[i];
    doubt.error = numerics::rms_error(Array(got[doubt.index].second), doubt.want).error;
  }
  drop_excused();
  if (doubts.empty()) return std::nullopt;

  excuse_kinks_and_masks(call, doubts);
  drop_excused();
  excuse_zeros(call, doubts);
  drop_excused();
  const std::vector<numerics::ErrorGrowth> growths =
      numerics::trace_error_growth(graph, nodes_of(doubts), call.inputs(), call.matmul_precision);
  for (size_t i = 0; i < doubts.size(); ++i) {
    const auto& [name, value] = got[doubts[i].index];
    if (!growths[i].breaks_ties) return lost_digits_fault(graph, doubts[i], growths[i], name, value);
  }
  has_excused_ = true;
  return std::nullopt;
}

}  // namespace gradc::diagnose
