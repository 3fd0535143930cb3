// Whether two tensors agree. An element passes when abs(got - want) <= atol + rtol * abs(want). NaN matches only NaN,
// an infinity only itself, and integers and bools match exactly.
#pragma once

#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <string>

#include "support/json.h"
#include "tensor/tensor.h"

namespace gradc::numerics {

struct Estimate;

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
// For values of about 1: atol defaults to rtol / 10.
Tolerance step_tolerance(DType dtype, const GivenTolerance& given = {});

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
  Tolerance tolerance{};  // At the worst element.
  int64_t count = 0;      // Of the elements compared: none when the shapes differ.
  int64_t failures = 0;
  int64_t non_finite_failures = 0;      // The failures with a NaN or an infinity on either side.
  int64_t nans = 0;                     // Elements that are NaN on both sides,
  int64_t infinities = 0;               // and that are the same infinity.
  std::optional<ElementError> worst{};  // The first of the greatest excess. None when all are equal.

  bool passed() const { return failures == 0 && got_shape == want_shape; }
  // Whether the sides agree only in having no finite number.
  bool has_no_number() const { return count > 0 && nans + infinities == count; }
  bool is_all_nan() const { return has_no_number() && nans > 0; }  // Infinities aside.
  // "2 of 6 elements differ; the worst is at [1, 2]: got 1.5, want 1.25 (2.1e+06 ULPs; rtol 0.0001, atol 1e-05)".
  std::string describe() const;
};

// The dtypes may differ.
Comparison compare_tensors(const Tensor& got, const Tensor& want, Tolerance tolerance);

// For diff and compare: atol defaults to rtol times the scale of `want` around each element.
Comparison compare_at_scale(const Tensor& got, const Tensor& want, const GivenTolerance& given = {});

// How far rounding moves each element of a result, if that can be found.
using NoiseProbe = std::function<std::optional<Tensor>()>;

// For steps: atol defaults to the lesser of the above and rtol / 10. Values alone cannot tell a tiny result from a zero
// with rounding in it, so up to the greater of the two, an error passes if the result's noise explains it.
Comparison compare_with_expected(const Tensor& got, const Tensor& want, const GivenTolerance& given,
                                 const NoiseProbe& noise);

// An element passes within its bound, which is the `atol` of the result.
Comparison compare_with_bounds(const Tensor& got, const Estimate& want);

bool is_finite(const Tensor& tensor);

// 0 between two NaNs, and infinite between unequal numbers that are not both finite.
inline double real_distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : std::numeric_limits<double>::infinity();
}

inline Json number_json(DType dtype, Scalar value) { return is_float(dtype) ? Json(value.real) : Json(value.integer); }

double error_in_ulps(double got, double want, DType dtype);
Shape unravel_index(int64_t index, const Shape& shape);

}  // namespace gradc::numerics
