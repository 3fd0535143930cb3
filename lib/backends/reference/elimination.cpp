#include "backends/reference/elimination.h"

#include <algorithm>
#include <cmath>

namespace gradc::reference {

Array eliminate(const Array& x, bool pivots, const EliminationWatcher& watch) {
  const int64_t rows = x.shape()[1];
  const int64_t columns = x.shape()[2];
  Array result(x.dtype(), x.shape());
  const Array order(DType::I32, {x.shape()[0], rows});
  for (int64_t i = 0; i < x.size(); ++i) result[i] = x[i];
  for (int64_t i = 0; i < order.size(); ++i) order[i].integer = i % rows;
  for (int64_t matrix = 0; matrix < x.shape()[0]; ++matrix) {
    const auto at = [&](int64_t row, int64_t column) -> double& {
      return result[(matrix * rows + row) * columns + column].real;
    };
    for (int64_t step = 0; step < std::min(rows, columns); ++step) {
      int64_t best = step;
      for (int64_t row = step + 1; pivots && row < rows; ++row) {
        if (std::abs(at(row, step)) > std::abs(at(best, step))) best = row;
      }
      if (watch) watch(result, matrix, step, best);
      for (int64_t column = 0; column < columns; ++column) std::swap(at(step, column), at(best, column));
      std::swap(order[matrix * rows + step], order[matrix * rows + best]);
      const double pivot = at(step, step);
      const double root = std::sqrt(std::abs(pivot));
      const bool keeps_symmetry = !pivots && rows == columns && pivot != 0;  // As Cholesky's factor needs.
      for (int64_t row = step + 1; row < rows; ++row) {
        const double multiplier = pivot == 0 ? 0 : at(row, step) / pivot;
        for (int64_t column = step + 1; column < columns; ++column) {
          at(row, column) -= keeps_symmetry ? at(row, step) / root * (at(step, column) / std::copysign(root, pivot))
                                            : multiplier * at(step, column);
        }
        at(row, step) = multiplier;
      }
    }
  }
  result.further_results = {order};
  return result;
}

Array substitute(const prim::Substitute& triangle, const Array& a, const Array& b) {
  const int64_t rows = b.shape()[1];
  const int64_t columns = b.shape()[2];
  const auto at_step = [&](int64_t step) { return triangle.upper ? rows - 1 - step : step; };
  Array x(b.dtype(), b.shape());
  for (int64_t i = 0; i < b.size(); ++i) x[i] = b[i];
  for (int64_t first_row = 0; first_row < b.shape()[0] * rows; first_row += rows) {
    for (int64_t step = 0; step < rows; ++step) {
      const int64_t row = first_row + at_step(step);
      for (int64_t earlier = 0; earlier < step; ++earlier) {
        const double factor = a[row * rows + at_step(earlier)].real;
        for (int64_t column = 0; column < columns; ++column)
          x[row * columns + column].real -= factor * x[(first_row + at_step(earlier)) * columns + column].real;
      }
      for (int64_t column = 0; !triangle.has_unit_diagonal && column < columns; ++column)
        x[row * columns + column].real /= a[row * rows + at_step(step)].real;
    }
  }
  return x;
}

}  // namespace gradc::reference
