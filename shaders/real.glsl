// The scalar functions on `real`, which is float or double, to a few units in the last place. Everything is `precise`,
// so a function gives the same bits in every kernel. Nothing relies on fma being fused, which some drivers omit.
// Common functions choose with mix, since ?: may branch, and a branch keeps neighbouring elements from overlapping.
//
// LN2_HIGH and the first three HALF_PI_PARTS have few digits, so their products with a small integer are exact.

real maximum(real a, real b) { return mix(b, a, any(bvec2(a > b, isnan(a)))); }
real minimum(real a, real b) { return mix(b, a, any(bvec2(a < b, isnan(a)))); }
real sign_of(real x) { return real(int(x > 0.0) - int(x < 0.0)); }
real reciprocal_root(real x) { return divide(real(1), square_root(x)); }

// Adding and taking away a power of two rounds to even.
real nearest(real x) {
  const real whole = ROUNDER / 1.5;
  precise real rounded = (abs(x) + whole) - whole;
  return abs(x) < whole ? with_sign_of(rounded, x) : x;
}
precise real round_down(real x) { return nearest(x) > x ? nearest(x) - 1.0 : nearest(x); }
precise real round_up(real x) { return with_sign_of(round_down(-x), x); }

int saturate_i32(real x) {
  return isnan(x) ? 0 : x >= 2147483648.0 ? 0x7fffffff : x <= -2147483648.0 ? int(0x80000000u) : int(x);
}
int64_t saturate_i64(real x) {
  const real limit = 9223372036854775808.0;
  return isnan(x) ? 0l : x >= limit ? 0x7fffffffffffffffl : x <= -limit ? int64_t(1ul << 63) : int64_t(x);
}

// x * 2^n, where 2^n itself may be out of range.
real scaled(real x, int n) { return shifted(shifted(x, n >> 1), n - (n >> 1)); }

real exponent_of(real x) {
  int exponent;
  const real fraction = fraction_of(abs(x), exponent);
  return real(mix(0, exponent - int(fraction < 1.0), all(bvec2(x != 0.0, abs(x) < INFINITY))));
}

// Past the clamp, every result is a zero or an infinity. Each third of the power is normal.
real times_power_of_two(real x, real power) {
  const int n = int(clamp(power, real(-3.0 * EXP_LIMIT), real(3.0 * EXP_LIMIT)));
  return shifted(shifted(shifted(x, n / 3), n / 3), n - 2 * (n / 3));
}

// The p and n for which exp(x + correction) = (1 + p) * 2^n.
real reduced_exp(real x, real correction, out int n) {
  precise real rounded = fma(x, LOG2_E, ROUNDER);
  precise real whole = rounded - ROUNDER;
  precise real r = fma(whole, -LN2_HIGH, x) + fma(whole, -LN2_LOW, correction);
  precise real p = fma(r * r, exp_series(r), r);
  n = rounded_integer(rounded);
  return p;
}

real exponential(real x, real correction) {
  int n;
  precise real fraction = 1.0 + reduced_exp(clamp(x, real(-EXP_LIMIT), real(EXP_LIMIT)), correction, n);
  return mix(scaled(fraction, n), x, isnan(x));
}
real exponential(real x) { return exponential(x, real(0)); }

// exp(x) - 1, for |x| <= 40.
precise real bounded_expm1(real x) {
  int n;
  const real p = reduced_exp(x, real(0), n);
  const real scale = shifted(real(1), n);
  return fma(scale, p, scale - 1.0);
}

real expm1(real x) { return x == 0.0 ? x : x < 40.0 ? bounded_expm1(max(x, real(-40))) : exponential(x); }

real hyperbolic_tangent(real x) {
  precise real e = bounded_expm1(2.0 * min(abs(x), real(20)));
  precise real ratio = e / (e + 2.0);
  return mix(with_sign_of(mix(real(1), min(ratio, real(1)), abs(x) < 20.0), x), x, isnan(x));
}

precise real sigmoid(real x) {
  const real e = exponential(-abs(x));
  return (x < 0.0 ? e : real(1)) * (1.0 / (1.0 + e));
}

real logarithm(real x) {
  int exponent;
  precise real f = fraction_of(x, exponent) - 1.0;
  precise real s = f / (2.0 + f);
  precise real rest = fma(real(exponent), LN2_LOW, s * (s * s * log_series(s * s) - f));
  precise real result = fma(real(exponent), LN2_HIGH, f + rest);
  return x > 0.0 && x < INFINITY ? result : x == 0.0 ? real(-INFINITY) : x < 0.0 ? real(NAN) : x;
}

real log1p(real x) {
  precise real u = 1.0 + x;
  precise real lost = (x - (u - 1.0)) / u;
  precise real result = logarithm(u) + (u > 0.0 && u < 1.0e30 ? lost : real(0));
  return u == 1.0 ? x : result;
}

// The sine of a positive x plus some quarter turns.
real turned_sine(real x, int quarters) {
  precise real r;
  if (x < FEW_TURNS) {
    precise real rounded = fma(x, 1.0 / HALF_PI, ROUNDER);
    precise real whole = rounded - ROUNDER;
    r = x;
    UNROLLED(i, 4) r = fma(whole, -HALF_PI_PARTS[i], r);
    quarters += rounded_integer(rounded);
  } else {
    int exponent;
    uint64_t high, low;
    const uint64_t significand = significand_of(x, exponent);
    quarters += quarter_turns(significand, exponent, high, low);
    const bool rounds_up = int64_t(high) < 0;
    const uint64_t flip = rounds_up ? ~0ul : 0ul;
    r = shifted(real(high ^ flip) + shifted(real(low ^ flip), -64), -64) * (rounds_up ? -HALF_PI : HALF_PI);
    quarters += int(rounds_up);
  }
  precise real t = r * r;
  precise real result = (quarters & 1) == 0 ? fma(r * t, sin_series(t), r) : fma(t, cos_series(t), real(1));
  return x < INFINITY ? ((quarters & 2) == 0 ? result : -result) : real(NAN);
}
real sine(real x) { return x == 0.0 ? x : turned_sine(abs(x), x < 0.0 ? 2 : 0); }
real cosine(real x) { return turned_sine(abs(x), 1); }

real erf(real x) {
  const real a = min(abs(x), real(ERF_LIMIT));
  precise real near = x * erf_series(a * a);
  precise real far = 1.0 - erfc_tail(a);
  return mix(near, with_sign_of(far, x), abs(x) >= 1.0);
}

// x^y for a positive finite x. The logarithm is carried in two parts, because y multiplies its error.
real positive_power(real x, real y) {
  int exponent;
  const real m = fraction_of(x, exponent);
  precise real sum = m + 1.0;
  precise real sum_low = (sum - high_half(sum)) + (m - (sum - 1.0));
  precise real s_high = high_half((m - 1.0) / sum);
  precise real s_low = (((m - 1.0) - s_high * high_half(sum)) - s_high * sum_low) / sum;
  precise real s = s_high + s_low;
  precise real whole = real(exponent) * LN2_HIGH;
  precise real rest = fma(s * s * s, log_series(s * s), fma(real(exponent), LN2_LOW, 2.0 * s_low));
  precise real log_high = high_half(whole + 2.0 * s_high + rest);
  precise real log_low = ((whole - log_high) + 2.0 * s_high) + rest;

  precise real high = high_half(y) * log_high;
  precise real low = fma(y - high_half(y), log_high, y * log_low);
  precise real product = high + low;
  precise real correction = low - (product - high);
  const bool in_range = abs(high) < EXP_LIMIT;
  return exponential(in_range ? product : high, in_range ? correction : real(0));
}

real power(real x, real y) {
  const real a = abs(x);
  const bool is_whole = nearest(y) == y;
  const bool is_odd = is_whole && nearest(0.5 * y) != 0.5 * y;
  real magnitude = positive_power(a, y);
  if (a == 0.0 || isinf(a) || isinf(y)) magnitude = (a > 1.0) == (y > 0.0) ? real(INFINITY) : real(0);
  if (a == 1.0) magnitude = 1.0;
  if (isnan(x) || isnan(y) || (x < 0.0 && !isinf(x) && !is_whole)) magnitude = NAN;
  return y == 0.0 || x == 1.0 ? real(1) : is_odd ? with_sign_of(magnitude, x) : magnitude;
}

// Exact, by long division of the significands.
real remainder(real a, real b) {
  if (isnan(a) || isnan(b) || isinf(a) || b == 0.0) return NAN;
  if (abs(a) < abs(b)) return a;
  int a_exponent, b_exponent;
  const uint64_t divisor = significand_of(b, b_exponent);
  uint64_t rest = significand_of(a, a_exponent) % divisor;
  for (int gap = a_exponent - b_exponent; gap > 0; gap -= 11) rest = (rest << min(gap, 11)) % divisor;
  return with_sign_of(scaled(real(rest), b_exponent), a);
}

#undef real
#undef LOG2_E
#undef LN2_HIGH
#undef LN2_LOW
#undef HALF_PI
#undef HALF_PI_PARTS
#undef FEW_TURNS
#undef ROUNDER
#undef EXP_LIMIT
#undef ERF_LIMIT
