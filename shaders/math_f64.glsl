// What real.glsl needs to know about double. math_f32.glsl describes each function.

bool has_sign_bit(double x) { return doubleBitsToInt64(x) < 0; }
double with_sign_of(double magnitude, double x) {
  const uint64_t sign_bit = 1ul << 63;
  return uint64BitsToDouble((doubleBitsToUint64(magnitude) & ~sign_bit) | (doubleBitsToUint64(x) & sign_bit));
}
double high_half(double x) { return uint64BitsToDouble(doubleBitsToUint64(x) >> 27 << 27); }
int rounded_integer(double shifted) { return int(doubleBitsToInt64(shifted)); }
precise double shifted(double x, int n) { return x * int64BitsToDouble(int64_t(n + 1023) << 52); }

uint64_t significand_of(double x, out int exponent) {
  const uint64_t bits = doubleBitsToUint64(abs(x));
  const uint64_t hidden = 1ul << 52;
  exponent = max(int(bits >> 52), 1) - 1075;
  return (bits & (hidden - 1)) | (bits >= hidden ? hidden : 0ul);
}

double fraction_of(double x, out int exponent) {
  const bool is_subnormal = doubleBitsToInt64(x) < (1l << 52);
  const int64_t bits = doubleBitsToInt64(is_subnormal ? double(doubleBitsToInt64(x)) : x);
  const int64_t power = (bits - 0x3fe6a09e667f3bcdl) >> 52;
  exponent = int(power) - (is_subnormal ? 1074 : 0);
  return int64BitsToDouble(bits - (power << 52));
}

precise double divide(double a, double b) { return a / b; }
precise double square_root(double x) { return x < 0.0 ? double(NAN) : sqrt(x); }

// Polynomials are Chebyshev fits over the stated range.

// (exp(t) - 1 - t) / t^2, for |t| <= 0.35.
double exp_series(double t) {
  precise double p = 2.0915433598076003e-09LF;
  p = fma(p, t, 2.5106262550879078e-08LF);
  p = fma(p, t, 2.755727183153613e-07LF);
  p = fma(p, t, 2.755725286336732e-06LF);
  p = fma(p, t, 2.480158732699005e-05LF);
  p = fma(p, t, 0.00019841269876840357LF);
  p = fma(p, t, 0.0013888888888883332LF);
  p = fma(p, t, 0.008333333333325551LF);
  p = fma(p, t, 0.04166666666666667LF);
  p = fma(p, t, 0.1666666666666667LF);
  return fma(p, t, 0.5LF);
}

// (2 atanh(s) - 2 s) / s^3, for t = s^2 <= 0.03.
double log_series(double t) {
  precise double p = 0.1311358774746885LF;
  p = fma(p, t, 0.13266170394807394LF);
  p = fma(p, t, 0.1538633782101013LF);
  p = fma(p, t, 0.18181793818872904LF);
  p = fma(p, t, 0.22222222408922304LF);
  p = fma(p, t, 0.2857142857072697LF);
  p = fma(p, t, 0.40000000000001LF);
  return fma(p, t, 0.6666666666666666LF);
}

// (sin(r) - r) / r^3, for t = r^2 <= 0.63.
double sin_series(double t) {
  precise double p = -7.585413158756367e-13LF;
  p = fma(p, t, 1.6058509605642e-10LF);
  p = fma(p, t, -2.5052106092079693e-08LF);
  p = fma(p, t, 2.7557319218930736e-06LF);
  p = fma(p, t, -0.00019841269841264534LF);
  p = fma(p, t, 0.008333333333333331LF);
  return fma(p, t, -0.16666666666666666LF);
}

// (cos(r) - 1) / r^2, for t = r^2 <= 0.63.
double cos_series(double t) {
  precise double p = -1.136581791379512e-11LF;
  p = fma(p, t, 2.0875849349298763e-09LF);
  p = fma(p, t, -2.75573153279315e-07LF);
  p = fma(p, t, 2.480158729299975e-05LF);
  p = fma(p, t, -0.0013888888888879873LF);
  p = fma(p, t, 0.04166666666666663LF);
  return fma(p, t, -0.5LF);
}

// erf(x) / x, for t = x^2 <= 1.
double erf_series(double t) {
  precise double p = -7.795898827002142e-10LF;
  p = fma(p, t, 1.3720064546777686e-08LF);
  p = fma(p, t, -1.6208483801871705e-07LF);
  p = fma(p, t, 1.6447424703317362e-06LF);
  p = fma(p, t, -1.492473690741966e-05LF);
  p = fma(p, t, 0.00012055294904839707LF);
  p = fma(p, t, -0.0008548325975389692LF);
  p = fma(p, t, 0.0052239776071164225LF);
  p = fma(p, t, -0.02686617064323777LF);
  p = fma(p, t, 0.11283791670945006LF);
  p = fma(p, t, -0.37612638903183543LF);
  return fma(p, t, 1.1283791670955126LF);
}

// erfc(x) exp(x^2), for t = (x - 2) / (x + 2) and 1 <= x <= 6.
double erfc_series(double t) {
  precise double p = -1.1352571477273627e-06LF;
  p = fma(p, t, 1.272567661840228e-06LF);
  p = fma(p, t, 4.011749647325067e-06LF);
  p = fma(p, t, 1.3058577122278017e-06LF);
  p = fma(p, t, -1.3998283772784976e-05LF);
  p = fma(p, t, -2.7562209161129353e-05LF);
  p = fma(p, t, 2.7527175557227246e-05LF);
  p = fma(p, t, 0.00017435947400205157LF);
  p = fma(p, t, 4.355558686575482e-05LF);
  p = fma(p, t, -0.0009819769411038642LF);
  p = fma(p, t, -0.00084714325299195LF);
  p = fma(p, t, 0.006997461736971578LF);
  p = fma(p, t, 0.0037328924043978336LF);
  p = fma(p, t, -0.07897858101570611LF);
  p = fma(p, t, 0.24165819424246585LF);
  p = fma(p, t, -0.4271858474139585LF);
  return fma(p, t, 0.25539567631050575LF);
}

double exponential(double x);
precise double erfc_tail(double x) { return exponential(-x * x) * erfc_series((x - 2.0) / (x + 2.0)); }

#define real double
#define LOG2_E 1.4426950408889634LF
#define LN2_HIGH 0.6931471803691238LF
#define LN2_LOW 1.9082149292705877e-10LF
#define HALF_PI 1.5707963267948966LF
#define HALF_PI_PARTS \
  dvec4(1.5707963267341256LF, 6.077100506303966e-11LF, 2.0222662487111665e-21LF, 8.4784276603689e-32LF)
#define FEW_TURNS 1.0e6
#define ROUNDER 6755399441055744.0LF
#define EXP_LIMIT 750.0
#define ERF_LIMIT 6.0
#include "real.glsl"
