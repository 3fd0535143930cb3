// Whether two tensors agree. An element passes when abs(got - want) <= atol + rtol * abs(want). NaN matches only NaN,
// an infinity only itself, and integers and bools match exactly.
#pragma once

#include <cmath>
#include <limits>
#include <optional>
#include <string>

#include "support/json.h"
#include "tensor/tensor.h"

namespace gradc {

struct Tolerance {
  double rtol = 0;
  double atol = 0;
};

// What the user asked for. The rest takes a default.
struct GivenTolerance {
  std::optional<double> rtol{};
  std::optional<double> atol{};

  bool any() const { return rtol || atol; }
  void validate() const;  // Fails on one that is negative or not finite.
};

double default_rtol(DType dtype);  // 0 for integers and bools.
// For steps: atol defaults to rtol / 10.
Tolerance step_tolerance(DType dtype, const GivenTolerance& given = {});
// For diff and compare: atol defaults to rtol times the root mean square of the finite elements of `want`.
Tolerance scaled_tolerance(DType dtype, const Tensor& want, const GivenTolerance& given = {});

// The dtype of the two that holds less: the one whose rounding a comparison must allow for.
DType coarser_dtype(DType a, DType b);

struct ElementError {
  int64_t index = 0;  // Flat and row-major.
  Scalar got{};
  Scalar want{};
  double error = 0;   // abs(got - want). Infinite when they differ and one is not finite.
  double ulps = 0;    // The error in units of the last place of `want`, in the coarser dtype.
  double excess = 0;  // The error over what the tolerance allows. The element fails above 1.
};

struct Comparison {
  DType got_dtype = DType::F32;
  DType want_dtype = DType::F32;
  Shape got_shape{};
  Shape want_shape{};
  Tolerance tolerance{};
  int64_t count = 0;  // Of the elements compared: none when the shapes differ.
  int64_t failures = 0;
  int64_t non_finite_failures = 0;      // The failures with a NaN or an infinity on either side.
  std::optional<ElementError> worst{};  // The first of the greatest excess. None when all are equal.

  bool passed() const { return failures == 0 && got_shape == want_shape; }
  // "2 of 6 elements differ; the worst is at [1, 2]: got 1.5, want 1.25 (2.1e+06 ULPs; rtol 0.0001, atol 1e-05)".
  std::string describe() const;
};

// The dtypes may differ.
Comparison compare_tensors(const Tensor& got, const Tensor& want, Tolerance tolerance);

// 0 between two NaNs, and infinite between unequal numbers that are not both finite.
inline double real_distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : std::numeric_limits<double>::infinity();
}

inline Json number_json(DType dtype, Scalar value) { return is_float(dtype) ? Json(value.real) : Json(value.integer); }

double error_in_ulps(double got, double want, DType dtype);
Shape unravel_index(int64_t index, const Shape& shape);
int64_t ravel_index(const Shape& position, const Shape& shape);

}  // namespace gradc
