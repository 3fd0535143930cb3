// Vector loops for the commonest functions of f64, and for powers of f32, which need their precision.
#include "backends/cpu/simd/interleave.h"
// After the options.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "backends/cpu/dispatch.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/simd/lookahead.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/doubles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/exponents-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

using DoubleTag = hn::ScalableTag<double>;
using Doubles = hn::Vec<DoubleTag>;
constexpr DoubleTag kDoubles;

HWY_INLINE Doubles wide(double value) { return hn::Set(kDoubles, value); }

// These do as those for floats do, with the Taylor series.

constexpr double kWideLn2High = 0x1.62e42feep-1;
constexpr double kWideLn2Low = 1.9082149292705877e-10;

// exp(x) = (1 + rest) * 2^power
struct WideExponential {
  Doubles rest;
  Doubles power;
};

HWY_INLINE WideExponential split_exp(Doubles x, double lowest) {
  constexpr int kDegree = 13;
  x = hn::IfThenElse(x < wide(lowest), wide(lowest), hn::IfThenElse(x > wide(710), wide(710), x));
  const Doubles n = hn::MulAdd(x, wide(std::numbers::log2e), wide(0x1.8p52)) - wide(0x1.8p52);
  const Doubles r = hn::NegMulAdd(n, wide(kWideLn2Low), hn::NegMulAdd(n, wide(kWideLn2High), x));
  double factorial = 6227020800;  // Of the degree.
  Doubles series = wide(1 / factorial);
#pragma GCC unroll 11
  for (int power = kDegree; power > 2; --power) series = hn::MulAdd(series, r, wide(1 / (factorial /= power)));
  return {hn::MulAdd(series, r * r, r), n};
}

HWY_INLINE Doubles exp_of_doubles(Doubles x) {
  const auto [rest, power] = split_exp(x, -746);
  return Exponents<double>::scale(rest + wide(1), power);
}

HWY_INLINE Doubles expm1_of_doubles(Doubles x) {
  const auto [rest, power] = split_exp(x, -40);
  const Doubles half_scale = Exponents<double>::scale(wide(0.5), power);
  const Doubles half = hn::MulAdd(half_scale, rest, half_scale - wide(0.5));
  return hn::IfThenElse(hn::Abs(x) < wide(0x1p-54), x, half + half);
}

HWY_INLINE Doubles tanh_of_doubles(Doubles x) {
  const Doubles size = hn::Abs(x);
  const Doubles t = expm1_of_doubles(hn::IfThenElse(size > wide(20), wide(40), size + size));
  return hn::CopySign(t / (t + wide(2)), x);
}

HWY_INLINE Doubles log_of_doubles(Doubles x) {
  constexpr int kDegree = 21;
  const Doubles exponent = Exponents<double>::of(x);
  const Doubles mantissa = Exponents<double>::scale(x, hn::Neg(exponent));
  const auto is_high = mantissa > wide(std::numbers::sqrt2);
  const Doubles n = exponent + hn::IfThenElseZero(is_high, wide(1));
  const Doubles f = hn::IfThenElse(is_high, mantissa * wide(0.5), mantissa) - wide(1);
  const Doubles s = f / (f + wide(2));
  const Doubles z = s * s;
  Doubles series = wide(2.0 / kDegree);
#pragma GCC unroll 9
  for (int power = kDegree - 2; power > 1; power -= 2) series = hn::MulAdd(series, z, wide(2.0 / power));
  const Doubles near = hn::NegMulAdd(s, hn::NegMulAdd(z, series, f), f);
  const Doubles result = hn::MulAdd(n, wide(kWideLn2High), hn::MulAdd(n, wide(kWideLn2Low), near));
  const Doubles special = hn::IfThenElse(x == wide(0), wide(-INFINITY), hn::IfThenElse(x > wide(0), x, wide(NAN)));
  return hn::IfThenElse(hn::And(x > wide(0), x < wide(INFINITY)), result, special);
}

HWY_INLINE Doubles log1p_of_doubles(Doubles x) {
  const Doubles sum = x + wide(1);
  const auto is_regular = hn::And(sum > wide(0), sum < wide(0x1p53));
  const Doubles lost = hn::IfThenElseZero(is_regular, (x - (sum - wide(1))) / sum);
  return hn::IfThenElse(sum == wide(1), x, log_of_doubles(sum) + lost);
}

// Void for the rarer functions.
template <Function kFunction>
HWY_INLINE auto on_doubles([[maybe_unused]] Doubles a, [[maybe_unused]] Doubles b) {
  using enum Function;
  if constexpr (kFunction == Add) return a + b;
  if constexpr (kFunction == Sub) return a - b;
  if constexpr (kFunction == Mul) return a * b;
  if constexpr (kFunction == Div) return a / b;
  if constexpr (kFunction == Exponent) return Exponents<double>::of(a);
  if constexpr (kFunction == Ldexp) return Exponents<double>::scale(a, b);
  if constexpr (kFunction == Exp) return exp_of_doubles(a);
  if constexpr (kFunction == Expm1) return expm1_of_doubles(a);
  if constexpr (kFunction == Tanh) return tanh_of_doubles(a);
  if constexpr (kFunction == Log) return log_of_doubles(a);
  if constexpr (kFunction == Log1p) return log1p_of_doubles(a);
  if constexpr (kFunction == Sigmoid) {
    const Doubles e = exp_of_doubles(hn::Or(a, wide(-0.0)));
    return hn::IfThenElse(a < wide(0), e, wide(1)) / (e + wide(1));
  }
}

template <Function kFunction>
GRADC_READS_MARGINS void apply_to_doubles(LoopArguments loop) {
  const double* a = as<double>(loop.a);
  constexpr bool kIsUnary = arity(kFunction) == 1;
  const double* b = kIsUnary ? a : as<double>(loop.b);
#pragma GCC unroll 2
  for (int64_t i = 0; i < loop.count; i += HWY_LANES(double)) {
    prefetch_later_tile(a + i);
    if constexpr (!kIsUnary) prefetch_later_tile(b + i);
    hn::StoreU(on_doubles<kFunction>(hn::LoadU(kDoubles, a + i), hn::LoadU(kDoubles, b + i)), kDoubles,
               as<double>(loop.result) + i);
  }
}

template <Function kFunction>
Loop choose_loop() {
  if constexpr (!std::is_void_v<decltype(on_doubles<kFunction>(wide(0), wide(0)))>) return apply_to_doubles<kFunction>;
  return nullptr;
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
// In stages, since a core cannot overlap vectors whose work is as long as all of this.
GRADC_READS_MARGINS void raise_batch(const float* bases, const float* powers, float* results, int64_t count,
                                     double* sizes) {
  constexpr int64_t kWidth = HWY_LANES(double);
  const hn::Rebind<float, DoubleTag> narrow;
  for (int64_t i = 0; i < count; i += kWidth) {
    const Doubles x = hn::PromoteTo(kDoubles, hn::LoadU(narrow, bases + i));
    hn::StoreU(hn::PromoteTo(kDoubles, hn::LoadU(narrow, powers + i)) * log_of_doubles(hn::Abs(x)), kDoubles,
               sizes + i);
  }
  for (int64_t i = 0; i < count; i += kWidth) {
    const Doubles logarithm = hn::LoadU(kDoubles, sizes + i);
    hn::StoreU(hn::IfThenElse(hn::IsFinite(logarithm), exp_of_doubles(logarithm), wide(-1)), kDoubles, sizes + i);
  }
  for (int64_t i = 0; i < count; i += kWidth) {
    const Doubles x = hn::PromoteTo(kDoubles, hn::LoadU(narrow, bases + i));
    const Doubles y = hn::PromoteTo(kDoubles, hn::LoadU(narrow, powers + i));
    const Doubles size = hn::LoadU(kDoubles, sizes + i);
    const auto is_even = hn::Round(y * wide(0.5)) == y * wide(0.5);
    hn::StoreU(hn::DemoteTo(narrow, hn::IfThenElse(is_even, size, hn::CopySign(size, x))), narrow, results + i);
    // The C library takes the lanes that hold a zero, an infinity or NaN, or a root of a negative number.
    const auto is_plain = hn::And(size >= wide(0), hn::Or(x > wide(0), hn::Round(y) == y));
    if (hn::AllTrue(kDoubles, is_plain)) continue;
    std::array<uint8_t, 8> bits{};
    hn::StoreMaskBits(kDoubles, is_plain, bits.data());
    for (int64_t lane = 0; lane < std::min(kWidth, count - i); ++lane) {
      if ((bits[0] >> lane & 1) == 0) results[i + lane] = std::pow(bases[i + lane], powers[i + lane]);
    }
  }
}

void power_of_floats(LoopArguments loop) {
  alignas(kCacheLine) std::array<double, 256> room;
  for (int64_t i = 0; i < loop.count; i += std::ssize(room)) {
    raise_batch(as<float>(loop.a) + i, as<float>(loop.b) + i, as<float>(loop.result) + i,
                std::min(std::ssize(room), loop.count - i), room.data());
  }
}
#else
constexpr Loop power_of_floats = nullptr;  // With two lanes, the C library is as fast.
#endif

}  // namespace

Loop float_power_loop() { return power_of_floats; }

Loop loop_on_doubles(Function function) {
  return for_function<Loop>(function, []<Function kFunction>() { return choose_loop<kFunction>(); });
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
