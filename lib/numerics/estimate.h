// What a right device may compute: each node's f64 value, and for each element a bound on how far rounding in the
// node's own precision can take it. Bounds follow the data, so that a sum that cancels is allowed the error of its
// terms, and a comparison whose sides are within rounding of each other may go either way.
#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "backends/reference/interpreter.h"

namespace gradc::numerics {

// The bound of an element that may be anything, NaN included.
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

struct Estimate {
  reference::Array value;
  reference::Array bound{};  // Of f64s. Empty when the value is exact.

  bool is_exact() const { return bound.size() == 0; }
  double bound_at(int64_t index) const { return is_exact() ? 0 : bound[index].real; }
};

// The largest that each element's absolute value can be.
reference::Array magnitudes(const Estimate& x);

// The first element of a node that is finite in f64, but beyond the range of the node's dtype.
struct Overflow {
  NodeId node = kNoNode;
  int64_t index = 0;
  double value = 0;
};

struct Estimates {
  std::vector<Estimate> values;
  std::vector<Overflow> overflows;
};

// `given` is as reference::evaluate takes it. With `half_products`, products may round f32 operands to f16.
// `revise` may change a computed node's estimate before any other node reads it.
Estimates estimate(const Graph& graph, const std::vector<NodeId>& wanted, const reference::Given& given,
                   bool half_products = false, const std::function<void(NodeId, Estimate&)>& revise = {});

struct Precision {
  double epsilon;  // The gap above 1.
  double tiny;     // The error of an underflow: a device may flush f32 and f64 subnormals to zero.
  double largest;

  // The error of a sum in any sensible order, where `magnitude` is the sum of the terms' absolute values.
  double of_sum(int64_t terms, double magnitude, double total) const;
};

Precision precision_of(DType dtype);

// The rounding that an attention kernel is allowed, without storing its scores.
// Each takes a node's arguments, and gives a bound for each element of each of its results.
reference::Array attention_bound(const prim::Attention& how, const std::vector<reference::Array>& args,
                                 const reference::Array& result);
reference::Array attention_back_bound(const prim::Attention& how, const std::vector<reference::Array>& args);

// For both results. A matrix in which rounding could pick another pivot is unbounded.
reference::Array elimination_bound(const prim::Eliminate& how, const Estimate& x);
reference::Array substitution_bound(const prim::Substitute& triangle, const Estimate& a, const Estimate& b,
                                    const reference::Array& x);

// For a result of `shape`, from stages that round as `precision` says.
reference::Array fourier_bound(const prim::Fourier& how, const Estimate& x, const Shape& shape, Precision precision);

// Unbounded at each position that a prim::Top of `shape` could fill otherwise, and 0 at the rest.
reference::Array top_bound(const prim::Top& top, const Estimate& keys, const Shape& shape);

}  // namespace gradc::numerics
