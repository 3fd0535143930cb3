// The numbers at which an algebraic identity fails, for tests that a compiler or a driver applies none.
#pragma once

#include <cfloat>
#include <cmath>
#include <vector>

#include "graph/function.h"

namespace gradc {

inline std::vector<Scalar> special_values(DType dtype) {
  std::vector<Scalar> values;
  if (is_float(dtype)) {
    for (const double x : std::initializer_list<double>{0, -0.0, 1, -1, 2, INFINITY, -INFINITY, NAN})
      values.push_back(Scalar::of_real(x));
  } else if (dtype == DType::Bool) {
    values = {Scalar::of_integer(0), Scalar::of_integer(1)};
  } else {
    for (const int64_t x : std::initializer_list<int64_t>{0, 1, -1, 2, lowest_integer(dtype), highest_integer(dtype)})
      values.push_back(Scalar::of_integer(x).cast_to(dtype));
  }
  return values;
}

// Those, and values that some cast changes.
inline std::vector<Scalar> fragile_values(DType dtype) {
  std::vector<Scalar> values = special_values(dtype);
  for (const double x : {0.1, -0.5, 2.7, 257.0, -129.0, 2049.0, 70001.0, 0x1p24 + 1, -0x1p31 - 1, 1e30, 1e300})
    values.push_back(Scalar::of_real(x).cast_to(dtype));
  values.push_back(Scalar::of_integer((int64_t{1} << 53) + 1).cast_to(dtype));
  return values;
}

// Those with one or two operands of this compute type.
inline std::vector<Function> functions_on(DType type) {
  std::vector<Function> functions;
  for (int number = 0; number < static_cast<int>(Function::Hash); ++number) {
    const auto function = static_cast<Function>(number);
    const bool needs_whole_numbers = function == Function::Ldexp;
    if (is_defined_on(function, type) && !needs_whole_numbers) functions.push_back(function);
  }
  return functions;
}

// Zeros, infinities, NaN and integers must be the same, and other floats within `tolerance` of their size.
inline bool agrees(DType dtype, Scalar got, Scalar want, double tolerance) {
  if (!is_float(dtype)) return got.integer == want.integer;
  if (std::isnan(want.real)) return std::isnan(got.real);
  if (want.real == 0 || std::isinf(want.real))
    return got.real == want.real && std::signbit(got.real) == std::signbit(want.real);
  if (dtype == DType::F32 && std::abs(want.real) < FLT_MIN && got.real == 0) return true;  // It may be flushed.
  return std::abs(got.real - want.real) <= tolerance * std::abs(want.real);
}

// Either of two zeros may be the larger.
inline bool agrees(Function function, DType dtype, Scalar got, Scalar want, double tolerance) {
  const bool chooses = function == Function::Max || function == Function::Min;
  return (chooses && want.real == 0 && got.real == 0) || agrees(dtype, got, want, tolerance);
}

}  // namespace gradc
