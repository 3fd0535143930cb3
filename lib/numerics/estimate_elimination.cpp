// Follows a Gaussian elimination or a substitution step by step, with a bound for each entry.
#include <algorithm>
#include <cmath>

#include "backends/reference/elimination.h"
#include "numerics/estimate.h"

namespace gradc::numerics {

using reference::Array;

Array elimination_bound(const prim::Eliminate& how, const Estimate& x) {
  const Shape& shape = x.value.shape();
  const int64_t rows = shape[1];
  const int64_t columns = shape[2];
  const Precision precision = precision_of(x.value.dtype());
  // To keep a square symmetric, a term takes a root and a quotient for each of its factors.
  const double roundings = !how.pivots && rows == columns ? 20 : 2;
  Array bound(DType::F64, shape);
  for (int64_t i = 0; i < bound.size(); ++i) bound[i].real = x.bound_at(i);
  std::vector<bool> is_lost(shape[0]);

  reference::eliminate(x.value, how.pivots, [&](const Array& values, int64_t matrix, int64_t step, int64_t pivot_row) {
    const auto size = [&](int64_t row, int64_t column) {
      return std::abs(values[(matrix * rows + row) * columns + column].real);
    };
    const auto error = [&](int64_t row, int64_t column) -> double& {
      return bound[(matrix * rows + row) * columns + column].real;
    };
    const double pivot = size(pivot_row, step);
    const double doubt = error(pivot_row, step);
    for (int64_t row = step; row < rows; ++row) {
      if (row == pivot_row) continue;
      const double both = doubt + error(row, step);
      const bool may_win = how.pivots && both > 0 && size(row, step) + both >= pivot;
      if (may_win || (doubt > 0 && !(pivot > doubt))) is_lost[matrix] = true;
      const double multiplier = pivot == 0 ? 0 : size(row, step) / pivot;
      const double slip = error(row, step) =
          pivot == 0 ? 0
                     : (error(row, step) + multiplier * doubt) / (pivot - doubt) +
                           (multiplier > 0 ? 4 * precision.epsilon * multiplier + precision.tiny : 0);
      for (int64_t column = step + 1; column < columns; ++column) {
        const double term = (multiplier + slip) * (size(pivot_row, column) + error(pivot_row, column));
        if (term == 0) continue;
        error(row, column) += term - multiplier * size(pivot_row, column) +
                              precision.epsilon * (roundings * term + size(row, column)) + precision.tiny;
      }
    }
    for (int64_t column = 0; column < columns; ++column) std::swap(error(step, column), error(pivot_row, column));
  });

  const Array order(DType::F64, {shape[0], rows});
  for (int64_t i = 0; i < bound.size(); ++i) {
    if (is_lost[i / columns / rows]) bound[i].real = order[i / columns].real = kUnbounded;
  }
  bound.further_results = {order};
  return bound;
}

Array substitution_bound(const prim::Substitute& triangle, const Estimate& a, const Estimate& b, const Array& x) {
  const int64_t rows = x.shape()[1];
  const int64_t columns = x.shape()[2];
  const Precision precision = precision_of(x.dtype());
  const auto at_step = [&](int64_t step) { return triangle.upper ? rows - 1 - step : step; };
  Array bound(DType::F64, x.shape());
  for (int64_t line = 0; line < x.shape()[0] * columns; ++line) {
    const int64_t first_row = line / columns * rows;
    const auto unknown = [&](int64_t step) { return (first_row + at_step(step)) * columns + line % columns; };
    for (int64_t step = 0; step < rows; ++step) {
      const auto factor = [&](int64_t other) { return (first_row + at_step(step)) * rows + at_step(other); };
      double magnitude = std::abs(b.value[unknown(step)].real);
      double error = b.bound_at(unknown(step));
      for (int64_t earlier = 0; earlier < step; ++earlier) {
        const double weight = std::abs(a.value[factor(earlier)].real);
        const double size = std::abs(x[unknown(earlier)].real);
        const double slip = bound[unknown(earlier)].real;
        magnitude += weight * size;
        error += weight * slip + a.bound_at(factor(earlier)) * (size + slip);
      }
      const double pivot = triangle.has_unit_diagonal ? 1 : std::abs(a.value[factor(step)].real);
      const double doubt = triangle.has_unit_diagonal ? 0 : a.bound_at(factor(step));
      const double size = std::abs(x[unknown(step)].real);
      error += precision.of_sum(step + 1, magnitude + error, size * pivot) + size * doubt;
      error = error / (pivot - doubt) + (size > 0 ? 4 * precision.epsilon * size + precision.tiny : 0);
      const bool holds = pivot > doubt && magnitude <= precision.largest && size + error <= precision.largest;
      bound[unknown(step)].real = holds ? error : kUnbounded;
    }
  }
  return bound;
}

}  // namespace gradc::numerics
