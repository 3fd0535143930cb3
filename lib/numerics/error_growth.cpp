#include "numerics/error_growth.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/evaluate.h"
#include "numerics/estimate.h"
#include "numerics/scales.h"
#include "numerics/simulated_rounding.h"

namespace gradc::numerics {
namespace {

using reference::Array;

constexpr double kSoundError = 1.0 / 16;  // Relative. A value with less still has its digits.

// A value with and without rounding, and the story of its error.
struct Traced {
  Array value{};
  Array rounded = value;
  // The greatest relative error on the way here, up to 1. Adding a large number hides an error without curing it.
  double peak = 0;
  ErrorGrowth latest{};  // The run of primitives that belong to the same user's node.
  ErrorGrowth greatest{};
};

double relative_error(const Array& got, const Array& want) {
  const auto [size, error] = rms_error(got, want);
  return error == 0 ? 0 : std::min(error / size, 1.0);
}

// The argument whose error alone moves the node the most.
size_t dominant_argument(const Node& node, const std::vector<Traced>& args, std::vector<Array> exact,
                         const Array& value) {
  const auto is_noisy = [](const Traced& arg) { return arg.peak > 0; };
  const auto worst = static_cast<size_t>(std::ranges::max_element(args, {}, &Traced::peak) - args.begin());
  if (std::ranges::count_if(args, is_noisy) < 2 || node.is<prim::Concat>() || node.is<prim::Stack>()) return worst;
  std::pair<double, size_t> dominant = {0, worst};
  for (size_t i = 0; i < args.size(); ++i) {
    if (!is_noisy(args[i])) continue;
    exact[i] = args[i].rounded;
    const double error = rms_error(reference::evaluate_node(node, exact), value).error;
    if (error > dominant.first) dominant = {error, i};
    exact[i] = args[i].value;
  }
  return dominant.second;
}

Traced trace_node(const Graph& graph, NodeId id, const std::vector<Traced>& args, MatmulPrecision matmul_precision) {
  const Node& node = graph[id];
  std::vector<Array> exact;
  std::vector<Array> rounded;
  for (const Traced& arg : args) {
    exact.push_back(arg.value);
    rounded.push_back(arg.rounded);
  }
  Traced traced{reference::evaluate_node(node, exact),
                evaluate_perturbed(node, as_operands(graph, id, rounded, matmul_precision), id)};
  if (args.empty()) return traced;

  const size_t dominant = dominant_argument(node, args, exact, traced.value);
  const Traced& from = args[dominant];
  traced.peak = std::max(from.peak, relative_error(traced.rounded, traced.value));
  const bool rounds = matmul_precision == MatmulPrecision::Int8 ? partner_of_quantised(graph, node).has_value()
                                                                : node.is<prim::Contract>();
  const DType precision = rounds ? as_coarse_as(node.dtype, matmul_precision) : node.dtype;
  const double own_rounding = is_float(precision) ? precision_of(precision).epsilon : 0;
  const double before = std::max(from.peak, own_rounding);
  const double gain = before > 0 ? std::max(traced.peak / before, 1.0) : 1;
  const bool goes_on = from.latest.node != kNoNode && graph[from.latest.node].origin == node.origin;
  traced.latest =
      goes_on ? from.latest
              : ErrorGrowth{.operand = from.peak > 0 ? node.args[node.is<prim::Stack>() ? 0 : dominant] : kNoNode,
                            .gain = 1};
  traced.latest.node = id;
  traced.latest.gain *= gain;
  const bool chooses = !is_float(node.dtype) && is_float(from.value.dtype());
  traced.latest.breaks_ties |= chooses && from.peak < kSoundError && traced.peak > from.peak;
  traced.greatest = traced.latest.gain > from.greatest.gain ? traced.latest : from.greatest;
  traced.greatest.total_gain = from.greatest.total_gain * gain;
  return traced;
}

double real_at(const Array& x, int64_t index) { return x[index].real; }
double real_at(const Tensor& x, int64_t index) { return x.real_at(index); }
Tensor as_tensor(const Array& x) { return unrounded(x); }
Tensor as_tensor(const Tensor& x) { return x; }

template <class Floats>
RmsError rms_error_of_floats(const Floats& got, const Floats& want) {
  std::optional<Scales> scales;  // They take several passes, and few tensors have a number as large as a mask.
  RootMeanSquare sizes;
  RootMeanSquare errors;
  for (int64_t i = 0; i < want.size(); ++i) {
    const double wanted = real_at(want, i);
    const double error = real_at(got, i) - wanted;
    if (!std::isfinite(error)) continue;
    if (!scales && std::abs(wanted) >= kLeastMask) scales.emplace(as_tensor(want), DType::F64);
    if (scales && scales->is_mask(wanted)) continue;
    sizes.add(wanted);
    errors.add(error);
  }
  return {sizes.value(), errors.value()};
}

}  // namespace

RmsError rms_error(const Array& got, const Array& want) {
  if (is_float(want.dtype())) return rms_error_of_floats(got, want);
  RootMeanSquare errors;
  for (int64_t i = 0; i < want.size(); ++i) errors.add(got[i].integer != want[i].integer ? 1 : 0);
  return {want.size() > 0 ? 1.0 : 0.0, errors.value()};
}

RmsError rms_error(const Tensor& got, const Tensor& want) {
  return is_float(want.dtype()) ? rms_error_of_floats(got, want) : rms_error(Array(got), Array(want));
}

std::vector<ErrorGrowth> trace_error_growth(const Graph& graph, const std::vector<NodeId>& results,
                                            const reference::Given& given, MatmulPrecision matmul_precision) {
  const auto leaf = [&](NodeId id) {
    const std::optional<Array> value = given(id);
    return value ? std::optional(Traced{*value}) : std::nullopt;
  };
  const auto compute = [&](NodeId id, const std::vector<Traced>& args) {
    return trace_node(graph, id, args, matmul_precision);
  };
  std::vector<ErrorGrowth> found;
  for (const Traced& traced : reference::evaluate_each<Traced>(graph, results, leaf, compute)) {
    ErrorGrowth& greatest = found.emplace_back(traced.greatest);
    if (greatest.node == kNoNode) greatest.node = results[found.size() - 1];
    // Integers that come from sound values can differ by ties alone, though this run broke none.
    greatest.breaks_ties |= !is_float(traced.value.dtype()) && traced.peak < kSoundError;
  }
  return found;
}

}  // namespace gradc::numerics
