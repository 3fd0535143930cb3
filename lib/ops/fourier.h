// Discrete Fourier transforms of any length.
#pragma once

#include "graph/value.h"

namespace gradc {

// y[k] = scale * sum over j of x[j] exp(-2 pi i j k / length), or with +2 pi i for the inverse.
// Samples past the end of x are zeros, and those past `length` are left out.
struct Fourier {
  int64_t length;
  int64_t results;  // Only so many of the first are computed.
  bool is_inverse = false;
  double scale = 1;
  int64_t parts = 2;  // Of each result. With 1, only the real part is computed.
};

// Along an axis of x[..., parts]. That last axis has size 1 for real numbers, and 2 for complex ones.
Value fourier_transform(Value x, size_t axis, const Fourier& how);
// The real signal, as [..., 1], whose spectrum begins with `x` and is completed by symmetry.
Value real_signal_of(Value x, size_t axis, int64_t length, double scale);

}  // namespace gradc
