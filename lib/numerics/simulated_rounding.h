// Puts rounding into the reference's f64 arithmetic: a format's own, or a random error of its size, as Monte Carlo
// arithmetic does. Bounds would be surer, but through a whole graph they grow until they allow anything.
#pragma once

#include <optional>
#include <vector>

#include "backends/reference/interpreter.h"
#include "graph/matmul_precision.h"
#include "support/threads.h"

namespace gradc::numerics {

// `x` with `real_at(i)` for each element. Integers and bools stay as they are.
template <class RealAt>
reference::Array with_reals(const reference::Array& x, const RealAt& real_at) {
  if (!is_float(x.dtype())) return x;
  reference::Array result(x.dtype(), x.shape());
  for_ranges(x.size(), 2, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) result[i].real = real_at(i);
  });
  result.further_results = x.further_results;
  return result;
}

Tensor unrounded(const reference::Array& x);  // Floats become f64s.
reference::Array rounded_to(DType format, const reference::Array& x);
// As a device holds the value: a narrow float is computed in f32, and may stay so until it is stored.
reference::Array in_device_precision(const reference::Array& x);

// A node's arguments as a device takes them: a product rounds them as `precision` allows.
std::vector<reference::Array> as_operands(const Graph& graph, NodeId id, std::vector<reference::Array> args,
                                          MatmulPrecision precision);
// The float dtype whose rounding is most like what products do to operands of `dtype`.
DType as_coarse_as(DType dtype, MatmulPrecision precision);

// Moves each float at random, by up to `share` of itself. Equal magnitudes move alike, as they round alike.
reference::Array perturbed(const reference::Array& x, double share, uint64_t seed);

// A node as a device might round it. With `format`, as if it computed in that dtype.
reference::Array evaluate_perturbed(const Node& node, std::vector<reference::Array> args, uint64_t seed,
                                    std::optional<DType> format = std::nullopt);

}  // namespace gradc::numerics
