#include "numerics/quantised_rows.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "graph/matmul_precision.h"
#include "numerics/simulated_rounding.h"

namespace gradc::numerics {

using reference::Array;

namespace {

// A device keeps its steps clear of the subnormals.
double step_for(double peak) { return peak == 0 ? 0 : std::max<double>(peak / kQuantisedSteps, FLT_MIN); }

}  // namespace

Array peaks_of_groups(const Array& x) {
  Array peaks(DType::F64, x.shape());
  for_ranges(x.size() / kQuantisedGroup, kQuantisedGroup, [&](int64_t first, int64_t end) {
    for (int64_t start = first * kQuantisedGroup; start < end * kQuantisedGroup; start += kQuantisedGroup) {
      double peak = 0;
      for (int64_t i = start; i < start + kQuantisedGroup; ++i)
        peak = std::isnan(x[i].real) ? kUnbounded : std::max(peak, std::abs(x[i].real));
      for (int64_t i = start; i < start + kQuantisedGroup; ++i) peaks[i].real = peak;
    }
  });
  return peaks;
}

Array quantised(const Array& x) {
  const Array peaks = peaks_of_groups(x);
  return with_reals(x, [&](int64_t i) {
    const double step = step_for(peaks[i].real);
    return step == 0 || step == kUnbounded ? x[i].real : std::nearbyint(x[i].real / step) * step;
  });
}

Estimate quantised(const Estimate& x) {
  const Array value = quantised(x.value);
  const Array peaks = peaks_of_groups(x.value);
  const Estimate of_peaks{peaks, x.is_exact() ? Array() : peaks_of_groups(x.bound)};
  return {value, with_reals(peaks, [&](int64_t i) {
            const double step = step_for(peaks[i].real);
            if (step == kUnbounded) return x.bound_at(i);
            // How far a device's step may be from this one, and its element from this one in terms of those steps.
            const double of_step = step_for(peaks[i].real + of_peaks.bound_at(i)) * (1 + 4 * FLT_EPSILON) - step;
            if (step == 0) return x.bound_at(i) + of_step;
            const double slack = x.bound_at(i) + (std::abs(x.value[i].real) / step + 1) * of_step;
            const bool is_clear = std::abs(value[i].real - x.value[i].real) + 2 * slack < step / 2;
            return 2 * slack + (is_clear ? 0 : step);
          })};
}

}  // namespace gradc::numerics
