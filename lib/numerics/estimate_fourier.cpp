// Every result of a transform takes each sample with a weight of magnitude 1, and so does each value on the way.
#include <cmath>
#include <complex>
#include <vector>

#include "numerics/estimate.h"
#include "support/roots_of_unity.h"

namespace gradc::numerics {

reference::Array fourier_bound(const prim::Fourier& how, const Estimate& x, const Shape& shape, Precision precision) {
  double roundings = 2;
  for (const int64_t radix : prime_factors(how.length)) roundings += 1 + std::sqrt(static_cast<double>(radix));
  const int64_t inner = shape[2];
  const auto line_of = [&](const Shape& sizes, int64_t i) {
    return i / (sizes[1] * inner * sizes[3]) * inner + i / sizes[3] % inner;
  };
  std::vector<double> magnitude(shape[0] * inner);
  std::vector<double> inherited(magnitude.size());
  for (int64_t i = 0; i < x.value.size(); ++i) {
    magnitude[line_of(x.value.shape(), i)] += std::abs(x.value[i].real) + x.bound_at(i);
    inherited[line_of(x.value.shape(), i)] += x.bound_at(i);
  }
  reference::Array bound(DType::F64, shape);
  for (int64_t i = 0; i < bound.size(); ++i) {
    const int64_t line = line_of(shape, i);
    const double underflows = magnitude[line] > 0 ? precision.tiny * static_cast<double>(how.length) : 0;
    const double error = inherited[line] + roundings * (precision.epsilon * magnitude[line] + underflows);
    bound[i].real = magnitude[line] <= precision.largest ? std::abs(how.scale) * error : kUnbounded;
  }
  return bound;
}

}  // namespace gradc::numerics
