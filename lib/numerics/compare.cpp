#include "numerics/compare.h"

#include <algorithm>
#include <mutex>
#include <tuple>

#include "numerics/estimate.h"
#include "numerics/scales.h"
#include "support/error.h"
#include "support/threads.h"

namespace gradc::numerics {
namespace {

// How many times its measured noise an error may be. That is only a sample, and so is the error.
constexpr double kNoiseMargin = 32;

struct FloatFormat {
  int fraction_bits;
  int lowest_exponent;  // Of a normal number.
  double default_rtol;
};

FloatFormat format_of(DType dtype) {
  switch (dtype) {
    case DType::F64: return {52, -1022, 1e-10};
    case DType::F16: return {10, -14, 2e-3};
    case DType::BF16: return {7, -126, 2e-2};
    default: return {23, -126, 1e-4};
  }
}

// The dtype of the two that holds less: the one whose rounding a comparison must allow for.
DType coarser_dtype(DType a, DType b) {
  if (is_float(a) != is_float(b)) return is_float(a) ? b : a;
  return default_rtol(a) >= default_rtol(b) ? a : b;
}

// Subtracts as integers, since two large ones may differ by less than a double can tell.
double integer_distance(int64_t a, int64_t b) {
  return static_cast<double>(static_cast<uint64_t>(std::max(a, b)) - static_cast<uint64_t>(std::min(a, b)));
}

// `atol_at` is asked only about elements that differ.
Comparison compare_elements(const Tensor& got, const Tensor& want, double rtol,
                            const std::function<double(int64_t)>& atol_at) {
  const DType dtype = coarser_dtype(got.dtype(), want.dtype());
  Comparison result{got.dtype(), want.dtype(), got.shape(), want.shape()};
  if (got.shape() != want.shape()) return result;
  result.count = got.size();

  const bool integers = !is_float(got.dtype()) && !is_float(want.dtype());
  for (int64_t i = 0; i < got.size(); ++i) {
    const double a = got.real_at(i);
    const double b = want.real_at(i);
    const double error = integers ? integer_distance(got.at(i).integer, want.at(i).integer) : real_distance(a, b);
    if (error == 0) {
      result.nans += std::isnan(b) ? 1 : 0;
      result.infinities += std::isinf(b) ? 1 : 0;
      continue;
    }
    const bool finite = std::isfinite(a) && std::isfinite(b);
    const Tolerance tolerance = finite && is_float(dtype) ? Tolerance{rtol, atol_at(i)} : Tolerance{};
    const double allowed = finite ? tolerance.atol + tolerance.rtol * std::abs(b) : 0;
    result.failures += error > allowed;
    result.non_finite_failures += !finite;
    const double excess = allowed > 0 ? error / allowed : kUnbounded;
    if (!result.worst || std::pair(excess, error) > std::pair(result.worst->excess, result.worst->error)) {
      result.worst =
          ElementError{i, got.at(i), want.at(i), error, integers ? error : error_in_ulps(a, b, dtype), excess};
      result.tolerance = tolerance;
    }
  }
  return result;
}

// The default atol of each element. Equal tensors never need it, so it is measured late.
auto fitted_atol(const Tensor& want, DType dtype, double rtol) {
  return [&want, dtype, rtol, scales = std::optional<Scales>()](int64_t index) mutable {
    if (!scales) scales.emplace(want, dtype);
    return std::max(rtol * scales->at(index), rtol > 0 ? precision_of(dtype).tiny : 0);
  };
}

}  // namespace

void GivenTolerance::validate() const {
  for (const auto& [name, value] : {std::pair{"rtol", rtol}, std::pair{"atol", atol}}) {
    if (value && !(std::isfinite(*value) && *value >= 0)) fail("{} must be finite and 0 or more, not {}", name, *value);
  }
}

double default_rtol(DType dtype) { return is_float(dtype) ? format_of(dtype).default_rtol : 0; }

Tolerance step_tolerance(DType dtype, const GivenTolerance& given) {
  if (!is_float(dtype)) return {};
  const double rtol = given.rtol.value_or(default_rtol(dtype));
  return {rtol, given.atol.value_or(rtol / 10)};
}

double error_in_ulps(double got, double want, DType dtype) {
  const double error = real_distance(got, want);
  if (error == 0 || std::isinf(error) || !is_float(dtype)) return error;
  const FloatFormat format = format_of(dtype);
  const int exponent = want == 0 ? format.lowest_exponent : std::max(std::ilogb(want), format.lowest_exponent);
  return std::ldexp(error, format.fraction_bits - exponent);
}

Shape unravel_index(int64_t index, const Shape& shape) {
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0 && shape[axis] > 0;) {
    position[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return position;
}

bool is_finite(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!std::isfinite(tensor.at(i).real)) return false;
  }
  return true;
}

Comparison compare_tensors(const Tensor& got, const Tensor& want, Tolerance tolerance) {
  return compare_elements(got, want, tolerance.rtol, [&](int64_t) { return tolerance.atol; });
}

Comparison compare_at_scale(const Tensor& got, const Tensor& want, const GivenTolerance& given) {
  const DType dtype = coarser_dtype(got.dtype(), want.dtype());
  const double rtol = given.rtol.value_or(default_rtol(dtype));
  if (given.atol) return compare_tensors(got, want, {rtol, *given.atol});
  return compare_elements(got, want, rtol, fitted_atol(want, dtype, rtol));
}

Comparison compare_with_expected(const Tensor& got, const Tensor& want, const GivenTolerance& given,
                                 const NoiseProbe& noise) {
  const Tolerance unit = step_tolerance(got.dtype(), given);
  if (given.atol) return compare_tensors(got, want, unit);
  auto fitted = fitted_atol(want, got.dtype(), unit.rtol);
  const auto allowing = [&](double explained) {
    return compare_elements(got, want, unit.rtol, [&](int64_t i) {
      const double atol = fitted(i);
      return std::clamp(explained, std::min(atol, unit.atol), std::max(atol, unit.atol));
    });
  };
  const Comparison strict = allowing(0);
  if (strict.passed() || !allowing(kUnbounded).passed()) return strict;
  const std::optional<Tensor> measured = noise ? noise() : std::nullopt;
  if (!measured || measured->shape() != want.shape()) return strict;
  // Only of the elements in doubt, so that the noise of a large one excuses nothing.
  double greatest = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    const double wanted = want.at(i).real;
    if (real_distance(got.at(i).real, wanted) > std::min(fitted(i), unit.atol) + unit.rtol * std::abs(wanted)) {
      greatest = std::max(greatest, measured->at(i).real);
    }
  }
  return allowing(kNoiseMargin * greatest);
}

Comparison compare_with_bounds(const Tensor& got, const Estimate& want) {
  const DType dtype = got.dtype();
  const bool floats = is_float(dtype);
  Comparison result{dtype, dtype, got.shape(), got.shape()};
  result.count = got.size();
  const auto is_worse = [](const ElementError& a, const ElementError& b) {
    return std::tie(a.excess, a.error, b.index) > std::tie(b.excess, b.error, a.index);
  };
  std::mutex mutex;
  for_ranges(got.size(), 4, [&](int64_t first, int64_t end) {
    ElementError worst;
    int64_t failures = 0;
    for (int64_t i = first; i < end; ++i) {
      const double bound = want.bound_at(i);
      const reference::Number b = want.value[i];
      const double error =
          floats ? real_distance(got.real_at(i), b.real) : integer_distance(got.at(i).integer, b.integer);
      if (error == 0 || bound == kUnbounded) continue;
      const ElementError own{.index = i, .error = error, .excess = bound > 0 ? error / bound : kUnbounded};
      failures += own.excess > 1;
      if (is_worse(own, worst)) worst = own;
    }
    const std::scoped_lock lock(mutex);
    result.failures += failures;
    if (worst.excess > 0 && (!result.worst || is_worse(worst, *result.worst))) result.worst = worst;
  });
  if (auto& worst = result.worst) {
    const reference::Number exact = want.value[worst->index];
    worst->got = got.at(worst->index);
    worst->want = floats ? Scalar::of_real(exact.real) : Scalar::of_integer(exact.integer);
    worst->ulps = error_in_ulps(worst->got.real, worst->want.real, dtype);
    result.tolerance.atol = want.bound_at(worst->index);
  }
  return result;
}

std::string Comparison::describe() const {
  if (got_shape != want_shape) {
    return fmt::format("got shape {}, want {}", format_shape(got_shape), format_shape(want_shape));
  }
  if (has_no_number()) return nans > 0 ? "nothing to compare: NaN on both sides" : "infinite on both sides";
  if (!worst) return nans > 0 ? fmt::format("equal, but {} of {} are NaN on both sides", nans, count) : "equal";
  std::string text = failures == 0 ? "within tolerance"
                                   : fmt::format("{} of {} element{} differ{}", failures, count, count == 1 ? "" : "s",
                                                 failures == 1 ? "s" : "");
  if (!got_shape.empty()) text += "; the worst is at " + format_shape(unravel_index(worst->index, got_shape));
  text +=
      fmt::format(": got {}, want {}", format_scalar(got_dtype, worst->got), format_scalar(want_dtype, worst->want));
  if (is_float(got_dtype) && is_float(want_dtype) && std::isfinite(worst->error)) {
    text += fmt::format(" ({:.3g} ULPs; rtol {:.3g}, atol {:.3g})", worst->ulps, tolerance.rtol, tolerance.atol);
  }
  return text;
}

}  // namespace gradc::numerics
