// Resampling an axis at positions that are known as the graph is built. Those past an end take the element there.
#pragma once

#include <vector>

#include "graph/value.h"
#include "ops/op.h"

namespace gradc {

// Keys' cubic kernel, for a distance within 1 and for one from 1 to 2.
template <class Real>
Real cubic_near(Real d, double a) {
  return ((a + 2) * d - (a + 3)) * d * d + 1;
}
template <class Real>
Real cubic_far(Real d, double a) {
  return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

// At whole positions.
Value resample_nearest(Value x, size_t axis, const std::vector<double>& sources);

struct Interpolation {
  bool is_cubic = false;
  double cubic_a = -0.75;
  double sharpness = 1;           // Below 1 it widens the kernel, against aliasing.
  bool excludes_outside = false;  // Whether the taps past an end give their weight to the others.
};
Value resample_smoothly(Value x, size_t axis, const std::vector<double>& sources, const Interpolation& how);

Op resize_op();

}  // namespace gradc
