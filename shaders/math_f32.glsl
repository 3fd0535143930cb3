// What real.glsl needs to know about float.

bool has_sign_bit(float x) { return floatBitsToInt(x) < 0; }
float with_sign_of(float magnitude, float x) {
  return uintBitsToFloat((floatBitsToUint(magnitude) & 0x7fffffffu) | (floatBitsToUint(x) & 0x80000000u));
}
// The leading half of the digits, so that the product of two is exact.
float high_half(float x) { return uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u); }
// The integer n, from n + ROUNDER.
int rounded_integer(float shifted) { return floatBitsToInt(shifted) - 0x4b400000; }
// x * 2^n, for a normal 2^n.
precise float shifted(float x, int n) { return x * intBitsToFloat((n + 127) << 23); }

// A finite |x| as significand * 2^exponent.
uint64_t significand_of(float x, out int exponent) {
  const uint bits = floatBitsToUint(abs(x));
  exponent = max(int(bits >> 23), 1) - 150;
  return uint64_t((bits & 0x7fffffu) | (bits >= 0x800000u ? 0x800000u : 0u));
}

// A positive x as fraction * 2^exponent, with the fraction between sqrt(1/2) and sqrt(2).
float fraction_of(float x, out int exponent) {
  const bool is_subnormal = floatBitsToInt(x) < 0x800000;
  const int bits = floatBitsToInt(is_subnormal ? float(floatBitsToInt(x)) : x);
  const int power = (bits - 0x3f3504f3) >> 23;
  exponent = power - (is_subnormal ? 149 : 0);
  return intBitsToFloat(bits - (power << 23));
}

// x - a * b, exactly, where that product is close to x. Products of halves are exact whether or not fma is fused.
float residual(float x, float a, float b) {
#if FUSES_FMA
  precise float rest = fma(-a, b, x);
#else
  precise float a_low = a - high_half(a), b_low = b - high_half(b);
  precise float rest = fma(-high_half(a), b_low, fma(-high_half(a), high_half(b), x));
  rest = fma(-a_low, b_low, fma(-a_low, high_half(b), rest));
#endif
  return rest;
}

// A GPU multiplies by a reciprocal, so 6 / 3 may miss 2. One Newton step on the exact residual repairs that.
float divide(float a, float b) {
  precise float rough = a / b;
#if IS_SOFTWARE
  return rough;
#else
  precise float refined = fma(residual(a, b, rough), 1.0 / b, rough);
  return mix(rough, refined, all(bvec2(abs(refined) < INFINITY, rough != 0.0)));
#endif
}

float square_root(float x) {
  precise float rough = sqrt(x);
#if !IS_SOFTWARE
  precise float refined = fma(residual(x, rough, rough), 0.5 / rough, rough);
  if (refined < INFINITY) rough = refined;
#endif
  return x < 0.0 ? NAN : rough;
}

// Polynomials are Chebyshev fits over the stated range.

// (exp(t) - 1 - t) / t^2, for |t| <= 0.35.
float exp_series(float t) {
  precise float p = 0.0013926919;
  p = fma(p, t, 0.008363767);
  p = fma(p, t, 0.04166655);
  p = fma(p, t, 0.16666573);
  return fma(p, t, 0.5);
}

// (2 atanh(s) - 2 s) / s^3, for t = s^2 <= 0.03.
float log_series(float t) {
  precise float p = 0.23352413;
  p = fma(p, t, 0.28550008);
  p = fma(p, t, 0.4000013);
  return fma(p, t, 0.6666667);
}

// (sin(r) - r) / r^3, for t = r^2 <= 0.63.
float sin_series(float t) {
  precise float p = 2.724341e-06;
  p = fma(p, t, -0.00019840036);
  p = fma(p, t, 0.008333332);
  return fma(p, t, -0.16666667);
}

// (cos(r) - 1) / r^2, for t = r^2 <= 0.63.
float cos_series(float t) {
  precise float p = 2.4456634e-05;
  p = fma(p, t, -0.0013887533);
  p = fma(p, t, 0.04166665);
  return fma(p, t, -0.5);
}

// erf(x) / x, for t = x^2 <= 1.
float erf_series(float t) {
  precise float p = 7.875875e-05;
  p = fma(p, t, -0.00080168643);
  p = fma(p, t, 0.0051890872);
  p = fma(p, t, -0.026854211);
  p = fma(p, t, 0.11283594);
  p = fma(p, t, -0.37612626);
  return fma(p, t, 1.1283791);
}

// erfc(x) for 1 <= x <= 4, to a part of the last place of 1 - erfc(x). The fit is of its logarithm.
float erfc_tail(float x) {
  precise float p = -0.0016597869;
  p = fma(p, x, 0.021320947);
  p = fma(p, x, -0.12787403);
  p = fma(p, x, -0.94422495);
  p = fma(p, x, -1.6121252);
  return exp2(fma(p, x, -0.0038537972));
}

// These two are right to a hundredth of the last place of an f16.
precise float sigmoid_for_f16(float x) { return 1.0 / (1.0 + exp2(x * -1.442695)); }

// The fit is of log2(erfc(a)) / a. Past a = 4 it keeps falling, so it needs no clamp.
precise float one_plus_erf_for_f16(float x) {
  const float a = abs(x);
  float p = -1.5352193e-05;
  p = fma(p, a, 0.00043015225);
  p = fma(p, a, -0.004981513);
  p = fma(p, a, 0.033404924);
  p = fma(p, a, -0.15190883);
  p = fma(p, a, -0.91732153);
  const float tail = exp2(a * fma(p, a, -1.6280277));
  return mix(2.0 - tail, tail, x < 0.0);
}

#define real float
#define LOG2_E 1.442695
#define LN2_HIGH 0.69314575
#define LN2_LOW 1.4286068e-06
#define HALF_PI 1.5707964
#define HALF_PI_PARTS vec4(1.5703125, 0.0004837513, 7.5495336e-08, 2.563344e-12)
#define FEW_TURNS 6000.0
#define ROUNDER 12582912.0
#define EXP_LIMIT 105.0
#define ERF_LIMIT 4.0
#include "real.glsl"
