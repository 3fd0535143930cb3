#include "numerics/simulated_rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "numerics/estimate.h"
#include "numerics/quantised_rows.h"
#include "support/hashes.h"

namespace gradc::numerics {
namespace {

using reference::Array;

// In [-1, 1).
double draw(uint64_t key, uint64_t seed) {
  return static_cast<double>(static_cast<int64_t>(splitmix64(key, seed))) * 0x1p-63;
}

double draw_for_size(double value, uint64_t seed) { return draw(std::bit_cast<uint64_t>(std::abs(value)), seed); }

template <class Move>
Array moved_by(const Array& x, const Move& move) {
  return with_reals(x, [&](int64_t i) { return x[i].real + (std::isfinite(x[i].real) ? move(i) : 0); });
}

bool rounds_elements(const Node& node, const Array& first) {
  if (node.is<prim::Convert>()) return !is_float(first.dtype()) || size_of(node.dtype) <= size_of(first.dtype());
  const auto* map = node.as<prim::Map>();
  return map != nullptr && traits_of(map->function).ulps > 0;
}

}  // namespace

Tensor unrounded(const Array& x) {
  return x.relabelled(is_float(x.dtype()) ? DType::F64 : x.dtype(), x.shape()).rounded();
}

Array rounded_to(DType format, const Array& x) {
  return with_reals(x, [&](int64_t i) { return Scalar::of_real(x[i].real).cast_to(format).real; });
}

Array in_device_precision(const Array& x) {
  return compute_type(x.dtype()) == DType::F32 ? rounded_to(DType::F32, x) : x;
}

std::vector<Array> as_operands(const Graph& graph, NodeId id, std::vector<Array> args, MatmulPrecision precision) {
  if (precision == MatmulPrecision::Int8) {
    if (const auto partner = partner_of_quantised(graph, graph[id])) args[*partner] = quantised(args[*partner]);
  } else if (precision == MatmulPrecision::F16 && graph[id].is<prim::Contract>() && args[0].dtype() == DType::F32) {
    for (Array& arg : args) arg = rounded_to(DType::F16, arg);
  }
  return args;
}

DType as_coarse_as(DType dtype, MatmulPrecision precision) {
  if (precision == MatmulPrecision::Int8 && compute_type(dtype) == DType::F32) return DType::BF16;
  return precision == MatmulPrecision::F16 && dtype == DType::F32 ? DType::F16 : dtype;
}

Array perturbed(const Array& x, double share, uint64_t seed) {
  return moved_by(x, [&](int64_t i) { return x[i].real * share * draw_for_size(x[i].real, seed); });
}

Array evaluate_perturbed(const Node& node, std::vector<Array> args, uint64_t seed, std::optional<DType> format) {
  const int64_t terms = args.empty() ? 0 : terms_of(node, args[0].shape());
  if (!is_float(node.dtype) || args.empty() || (terms == 0 && !rounds_elements(node, args[0]))) {
    return reference::evaluate_node(node, args);
  }
  const Precision precision = precision_of(format.value_or(node.dtype));
  // A sum's error lies between that of a tree and that of a loop, which grows as the root of the count.
  const double share = precision.epsilon * std::pow(static_cast<double>(std::max<int64_t>(terms, 1)), 0.25);
  // Terms round as they join a partial sum, so equal ones do not round alike.
  if (terms > 0) args[0] = moved_by(args[0], [&](int64_t i) { return args[0][i].real * share * draw(i, seed); });
  const Array value = reference::evaluate_node(node, args);
  return moved_by(value, [&](int64_t i) {
    const double size = std::abs(value[i].real);
    return std::max(size * share, std::min(size, precision.tiny)) * draw_for_size(size, seed);
  });
}

}  // namespace gradc::numerics
