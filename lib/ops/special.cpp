// Functions that no back end has an instruction for, as series that are long enough for the dtype.
#include <array>
#include <limits>
#include <numbers>
#include <span>

#include <cmath>
#include "ops/composites.h"

namespace gradc {
namespace {

constexpr double kHalfTurn = std::numbers::pi;

// (atan(t) / t - 1) / t^2 in powers of t^2. On [0, 1] it is as exact as an f32.
constexpr std::array kArctangentSeries = {-0.333331018686294556,  0.199926957488059998,   -0.142027363181114197,
                                          0.106347933411598206,   -0.0748900920152664185, 0.0425049886107444763,
                                          -0.0159569028764963150, 0.00282363896258175373};

// Taylor's series of lgamma(2 + t) / t. After the first, the terms are (-1)^k (zeta(k) - 1) / k.
constexpr std::array kLogGammaSeries = {
    0.42278433509846713,     0.3224670334241132,     -0.0673523010531981,     0.020580808427784546,
    -0.007385551028673986,   0.0028905103307415234,  -0.001192753911703261,   0.0005096695247430425,
    -0.00022315475845357939, 9.945751278180853e-05,  -4.492623673813314e-05,  2.050721277567069e-05,
    -9.439488275268397e-06,  4.374866789907488e-06,  -2.039215753801366e-06,  9.55141213040742e-07,
    -4.492469198764566e-07,  2.1207184805554665e-07, -1.0043224823968099e-07, 4.7698101693639804e-08,
    -2.2711094608943164e-08, 1.0838659214896955e-08, -5.183475041970047e-09,  2.4836745438024785e-09,
    -1.1921401405860912e-09};

// With Bernoulli's numbers B: B(2k) / (2k (2k - 1)), and B(2k) / 2k.
constexpr std::array kStirlingSeries = {1.0 / 12,   -1.0 / 360,        1.0 / 1260, -1.0 / 1680,
                                        1.0 / 1188, -691.0 / 360360.0, 1.0 / 156};
constexpr std::array kDigammaSeries = {1.0 / 12,  -1.0 / 120,       1.0 / 252, -1.0 / 240,
                                       1.0 / 132, -691.0 / 32760.0, 1.0 / 12};

// From here on, the asymptotic series serve.
int asymptotic_from(Value x) { return x.dtype() == DType::F64 ? 10 : 5; }

Value power_series(Value x, std::span<const double> coefficients, size_t terms_in_f32) {
  if (x.dtype() != DType::F64) coefficients = coefficients.first(terms_in_f32);
  Value total = number_like(x, coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) total = total * x + coefficients[i];
  return total;
}

// For t in [0, 1].
Value small_arctangent(Value t) {
  const Value y = t + t * (square(t) * power_series(square(t), kArctangentSeries, kArctangentSeries.size()));
  if (t.dtype() != DType::F64) return y;
  // A step of Newton's on sin(y) - t cos(y) cubes the error.
  const Value sine = sin(y);
  const Value cosine = cos(y);
  return y - (sine - t * cosine) / (cosine + t * sine);
}

Value has_sign_bit(Value x) { return x + 1 / x < 0; }

Value off_integer(Value x) { return x - apply(Function::Round, {x}); }

Value digamma(Value x) {
  x = widen(x);
  const Value reflects = x < 0;
  const Value z = where(reflects, 1 - x, x);
  const Value far = z + asymptotic_from(x);
  const Value inverse = 1 / far;
  Value total = log(far) - inverse * (0.5 + inverse * power_series(square(inverse), kDigammaSeries, 3));
  for (int step = asymptotic_from(x) - 1; step > 0; --step) total = total - 1 / (z + step);
  const Value turn = where(reflects, off_integer(x), 0.25);
  const Value reflection =
      where(equal(turn, 0), std::numeric_limits<double>::quiet_NaN(), kHalfTurn / tan(kHalfTurn * turn));
  return total - 1 / z - where(reflects, reflection, 0);
}

}  // namespace

Value tan(Value x) {
  return with_gradient(sin(x) / cos(x), {x}, [](const GradientRequest& request) {
    return std::vector{request.gradient * (1 + square(request.output))};
  });
}

Value atan2(Value y, Value x) {
  const Value rise = abs(y);
  const Value run = abs(x);
  // Two zeros or two infinities have no ratio.
  const Value ratio = where(equal(rise, run), sign(rise), minimum(rise, run) / maximum(rise, run));
  Value angle = small_arctangent(ratio);
  angle = where(rise > run, kHalfTurn / 2 - angle, angle);
  angle = where(has_sign_bit(x), kHalfTurn - angle, angle);
  return with_gradient(where(has_sign_bit(y), -angle, angle), {y, x}, [](const GradientRequest& request) {
    const Value squares = square(request.inputs[0]) + square(request.inputs[1]);
    const Value is_origin = equal(squares, 0);
    const Value scale = where(is_origin, 0, 1 / where(is_origin, 1, squares));
    return std::vector{request.gradient * request.inputs[1] * scale, request.gradient * -request.inputs[0] * scale};
  });
}

Value lgamma(Value x) {
  x = widen(x);
  const Value reflects = x < -0.5;
  const Value z = where(reflects, -x, x);
  const Value whole = apply(Function::Round, {z});
  const Value t = z - whole;
  // Gamma(z) is Gamma(2 + t), times these factors above 2, and divided by them below.
  Value factors = where(whole < 2, where(whole < 1, abs(t) * (1 + t), z), 1);
  for (int step = 2; step < asymptotic_from(x); ++step) factors = factors * where(whole > step, t + step, 1);
  const Value is_far = whole > asymptotic_from(x);
  const Value logarithm = log(where(is_far, z, factors));
  const Value near = t * power_series(t, kLogGammaSeries, 11) + where(whole < 2, -logarithm, logarithm);
  const Value inverse = 1 / z;
  const Value far = (z - 0.5) * (logarithm - 1) +
                    (inverse * power_series(square(inverse), kStirlingSeries, 3) + (std::log(2 * kHalfTurn) - 1) / 2);
  const Value direct = where(is_far, far, near);
  const Value reflected = -log(z * abs(sin(kHalfTurn * t)) / kHalfTurn) - direct;
  const double infinity = std::numeric_limits<double>::infinity();
  return with_slope(where(reflects, where(equal(z, whole), infinity, reflected), direct), x, digamma);
}

}  // namespace gradc
