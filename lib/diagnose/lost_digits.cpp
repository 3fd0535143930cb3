#include "diagnose/lost_digits.h"

#include <algorithm>

#include "diagnose/written_call.h"
#include "numerics/compare.h"
#include "numerics/magnifier.h"
#include "numerics/scales.h"
#include "support/text.h"

namespace gradc {
namespace {

using reference::Array;

// The error, as a share of the result, at which no digit is left. A gradient is of use while its direction holds.
constexpr double kLostShare = 0.25;
constexpr double kLostGradientShare = 0.5;
// An error this far below a typical gradient of the model does not turn the step that they make together.
constexpr double kHarmlessShare = 1.0 / 16;
constexpr double kSampleSpread = 16;  // How far one sample of noise may fall short of another.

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
  if (!is_float(want.dtype())) return 2 * comparison.failures > comparison.count;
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

void drop_harmless(const WrittenCall& call, const NamedTensors& got, std::vector<Doubt>& doubts) {
  const std::vector<Array> moved = call.with_harmless_rounding(nodes_in_doubt(doubts));
  std::vector<Doubt> left;
  for (size_t i = 0; i < doubts.size(); ++i) {
    const Doubt& doubt = doubts[i];
    const double error = departure_of(Array(got[doubt.result].second), doubt.want).error;
    if (doubt.is_inherited || 4 * departure_of(moved[i], doubt.want).error < error) left.push_back(doubt);
  }
  doubts = std::move(left);
}

Fault fault_of(const WrittenCall& call, const Doubt& doubt, const Magnifier& found, const std::string& name,
               const Tensor& got) {
  const Graph& graph = call.graph();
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
  const bool may_inherit = call > 0 && !has_trained && !has_excused_;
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

  const size_t lost = doubts.size();
  drop_harmless(written, got, doubts);
  mark_zeros(written, got, doubts);
  std::erase_if(doubts, [](const Doubt& doubt) { return doubt.is_zero; });

  const std::vector<Magnifier> magnifiers =
      find_magnifiers(written.graph(), nodes_in_doubt(doubts), written.inputs(), written.half_products());
  for (size_t i = 0; i < doubts.size(); ++i) {
    const auto& [name, value] = got[doubts[i].result];
    if (!magnifiers[i].breaks_ties) return fault_of(written, doubts[i], magnifiers[i], name, value);
  }
  has_excused_ |= lost > 0;
  return std::nullopt;
}

}  // namespace gradc
