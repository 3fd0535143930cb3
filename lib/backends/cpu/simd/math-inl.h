// Vector functions of f32, within 3 units in the last place over the whole range, subnormal results included. The
// polynomials are minimax fits on the stated intervals, highest power first.
// Highway includes this once for each target.
#if defined(GRADC_CPU_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADC_CPU_SIMD_MATH_INL_H
#undef GRADC_CPU_SIMD_MATH_INL_H
#else
#define GRADC_CPU_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cmath>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::ScalableTag<int32_t>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;

constexpr FloatTag kFloats;
constexpr IntTag kInts;
constexpr int64_t kLanes = HWY_LANES(float);
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Ints bits_of(Floats x) { return hn::BitCast(kInts, x); }
HWY_INLINE Floats from_bits(Ints bits) { return hn::BitCast(kFloats, bits); }

// The positions of the lanes of the `vector`th of up to eight vectors.
HWY_INLINE Floats lane_numbers(int vector = 0) {
  static constexpr auto kNumbers = [] {
    std::array<float, 8 * kLanes> numbers{};
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<float>(i);
    return numbers;
  }();
  return hn::LoadU(kFloats, kNumbers.data() + vector * kLanes);
}

// Stores fewer lanes than all. AMD's masked stores are slow before AVX-512.
template <class Tag = FloatTag>
HWY_INLINE void store_first(hn::Vec<Tag> x, int64_t count, float* target) {
  constexpr auto kHalf = static_cast<int64_t>(hn::MaxLanes(Tag()) / 2);
  if constexpr (HWY_TARGET == HWY_AVX3) {
    hn::BlendedStore(x, hn::FirstN(Tag(), count), Tag(), target);
  } else if constexpr (kHalf > 0) {
#if HWY_TARGET != HWY_SCALAR
    using Half = hn::Half<Tag>;
    if (count < kHalf) return store_first<Half>(hn::LowerHalf(Half(), x), count, target);
    hn::StoreU(hn::LowerHalf(Half(), x), Half(), target);
    store_first<Half>(hn::UpperHalf(Half(), x), count - kHalf, target + kHalf);
#endif
  }
}

// min(x, limit) and max(x, limit) that keep a NaN in x. x86 returns its second operand when either is NaN.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
HWY_INLINE Floats at_most(Floats x, Floats limit) { return hn::Min(limit, x); }
HWY_INLINE Floats at_least(Floats x, Floats limit) { return hn::Max(limit, x); }
#else
HWY_INLINE Floats at_most(Floats x, Floats limit) { return hn::IfThenElse(limit < x, limit, x); }
HWY_INLINE Floats at_least(Floats x, Floats limit) { return hn::IfThenElse(limit > x, limit, x); }
#endif

template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

constexpr float kLn2High = 0.693359375F;  // Its products with small integers are exact.
constexpr float kLn2Low = -2.12194440e-4F;

// x = n ln 2 + r, with |r| <= ln 2 / 2.
struct Reduced {
  Floats r;
  Ints biased;  // n + bias in the low bits.
};

HWY_INLINE Reduced reduce_by_ln2(Floats x, float bias) {
  const Floats rounder = splat(0x1.8p23F + bias);  // A sum with it has no bits left for a fraction.
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Floats n = shifted - rounder;
  return {hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x)), bits_of(shifted)};
}

HWY_INLINE Floats power_of_two(Ints biased_exponent) { return from_bits(hn::ShiftLeft<23>(biased_exponent)); }

// factor * exp(r), for a power of two.
HWY_INLINE Floats exp_reduced(Floats r, float factor) {
  return polynomial(r, 0.00138825076F * factor, 0.00836658048F * factor, 0.0416672018F * factor, 0.166665432F * factor,
                    0.499999981F * factor, factor, factor);
}

HWY_INLINE Floats expm1_reduced(Floats r) {
  return hn::MulAdd(polynomial(r, 0.00138825076F, 0.00836658048F, 0.0416672018F, 0.166665432F, 0.499999981F), r * r, r);
}

HWY_INLINE Floats exp(Floats x) {
  const auto [r, biased] = reduce_by_ln2(at_most(at_least(x, splat(-104)), splat(89)), 254);
  // In two factors, since 2^n itself may be out of range.
  const Ints half = hn::ShiftRight<1>(biased);
  return exp_reduced(r, 1) * power_of_two(half) * power_of_two(biased - half);
}

// For x <= 0, where a fixed shift keeps 2^n in range.
HWY_INLINE Floats exp_nonpositive(Floats x) {
  const auto [r, biased] = reduce_by_ln2(at_least(x, splat(-104)), 127 + 32);
  return exp_reduced(r, 0x1p-32F) * power_of_two(biased);
}

// For x <= 0, and 0 in place of a subnormal, over which a processor may take a hundred cycles.
HWY_INLINE Floats exp_weight(Floats x) {
  const auto [r, biased] = reduce_by_ln2(x, 127);
  const Floats mantissa = polynomial(r, 0.00831247971F, 0.0418905531F, 0.166671163F, 0.499992288F, 1.0F, 1.0F);
  return hn::IfThenZeroElse(x < splat(-87), mantissa * power_of_two(biased));
}

HWY_INLINE Floats expm1(Floats x) {
  const auto [r, biased] = reduce_by_ln2(at_most(at_least(x, splat(-20)), splat(89)), 126);
  const Floats half_scale = power_of_two(biased);
  const Floats half = hn::MulAdd(half_scale, expm1_reduced(r), half_scale - splat(0.5F));
  return hn::IfThenElse(hn::Abs(x) < splat(0x1p-25F), x, half + half);
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats e = exp_nonpositive(hn::Or(x, splat(-0.0F)));
  return hn::IfThenElse(x < splat(0), e, splat(1)) / (e + splat(1));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats size = at_most(hn::Abs(x), splat(10));
  const auto [r, biased] = reduce_by_ln2(size + size, 127);
  const Floats scale = power_of_two(biased);
  const Floats t = hn::MulAdd(scale, expm1_reduced(r), scale - splat(1));
  return hn::CopySignToAbs(t / (t + splat(2)), x);
}

HWY_INLINE Floats log(Floats x) {
  const auto is_tiny = x < splat(0x1p-126F);
  // x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const Ints root_half = hn::Set(kInts, 0x3f3504f3);
  const Ints shifted = bits_of(hn::IfThenElse(is_tiny, x * splat(0x1p23F), x)) - root_half;
  const Floats n = hn::ConvertTo(kFloats, hn::ShiftRight<23>(shifted)) - hn::IfThenElseZero(is_tiny, splat(23));
  const Floats f = from_bits(hn::And(shifted, hn::Set(kInts, 0x7fffff)) + root_half) - splat(1);
  // log(1 + f) = 2 atanh(s), in which 2s = f - sf.
  const Floats s = f / (f + splat(2));
  const Floats z = s * s;
  const Floats series = hn::NegMulAdd(z, polynomial(z, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3), f);
  const Floats result = hn::MulAdd(n, splat(kLn2High), hn::MulAdd(n, splat(kLn2Low), hn::NegMulAdd(s, series, f)));
  const Floats special =
      hn::IfThenElse(x == splat(0), splat(-kInfinity), hn::IfThenElse(x > splat(0), x, hn::NaN(kFloats)));
  return hn::IfThenElse(hn::And(x > splat(0), x < splat(kInfinity)), result, special);
}

HWY_INLINE Floats log1p(Floats x) {
  const Floats sum = x + splat(1);
  const auto is_regular = hn::And(sum > splat(0), sum < splat(0x1p24F));
  const Floats lost = hn::IfThenElseZero(is_regular, (x - (sum - splat(1))) / sum);
  return hn::IfThenElse(sum == splat(1), x, log(sum) + lost);
}

// Replaces the lanes that are too large to reduce in f32.
template <bool kIsCosine>
HWY_NOINLINE Floats correct_large_angles(Floats x, Floats result, float limit) {
  float angles[kLanes];
  float results[kLanes];
  hn::StoreU(x, kFloats, angles);
  hn::StoreU(result, kFloats, results);
  for (int64_t i = 0; i < kLanes; ++i) {
    if (std::abs(angles[i]) > limit) results[i] = kIsCosine ? std::cos(angles[i]) : std::sin(angles[i]);
  }
  return hn::LoadU(kFloats, results);
}

template <bool kIsCosine>
HWY_NOINLINE Floats sine_or_cosine(Floats x) {
  // Without a fused multiply-add, the products with pi / 2 below would round.
  constexpr float kLimit = HWY_NATIVE_FMA ? 1e5F : 0.75F;
  const Floats size = hn::Abs(x);
  const Floats shifted = hn::MulAdd(size, splat(0.636619772F), splat(0x1.8p23F));
  const Floats n = shifted - splat(0x1.8p23F);
  Floats r = size;
  for (const float part : {0x1.921fb6p0F, -0x1.777a5cp-25F, -0x1.ee59dap-50F}) r = hn::NegMulAdd(n, splat(part), r);
  // In r^2, for |r| <= pi / 4.
  const Floats z = r * r;
  const Floats sine = hn::MulAdd(polynomial(z, -0.000195156567F, 0.00833216637F, -0.166666548F), z * r, r);
  const Floats cosine = polynomial(z, 2.44366086e-05F, -0.0013887352F, 0.0416666466F, -0.5F, 1.0F);
  const Ints quadrant = bits_of(shifted) + hn::Set(kInts, kIsCosine ? 1 : 0);
  const Floats value = hn::IfThenElse(hn::RebindMask(kFloats, hn::TestBit(quadrant, hn::Set(kInts, 1))), cosine, sine);
  const Floats sign = from_bits(hn::ShiftLeft<30>(quadrant));
  const Floats result = hn::Xor(value, hn::And(kIsCosine ? sign : hn::Xor(sign, x), splat(-0.0F)));
  return hn::AllFalse(kFloats, size > splat(kLimit)) ? result : correct_large_angles<kIsCosine>(x, result, kLimit);
}

HWY_NOINLINE inline Floats remainder_by_lanes(Floats a, Floats b) {
  float dividends[kLanes];
  float divisors[kLanes];
  hn::StoreU(a, kFloats, dividends);
  hn::StoreU(b, kFloats, divisors);
  for (int64_t i = 0; i < kLanes; ++i) dividends[i] = std::fmod(dividends[i], divisors[i]);
  return hn::LoadU(kFloats, dividends);
}

// Exact. A small quotient is at most one too large once rounded, and a fused multiply-add then loses nothing.
HWY_INLINE Floats remainder(Floats a, Floats b) {
  const Floats divisor = hn::Abs(b);
  const Floats quotient = hn::Abs(a) / divisor;
  const auto is_plain = hn::And(quotient < splat(0x1p22F), divisor < splat(kInfinity));
  if (!HWY_NATIVE_FMA || !hn::AllTrue(kFloats, is_plain)) return remainder_by_lanes(a, b);
  const Floats rest = hn::NegMulAdd(hn::Floor(quotient), divisor, hn::Abs(a));
  return hn::CopySign(rest + hn::IfThenElseZero(rest < splat(0), divisor), a);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats size = at_most(hn::Abs(x), splat(4));
  // erf(x) / x - 1 in x^2 on [0, 1], and log(erfc(x)) in x - 1 on [1, 4].
  const Floats near = polynomial(size * size, 7.88911954e-05F, -0.000802084128F, 0.00518953534F, -0.0268544446F,
                                 0.112836002F, -0.376126271F, 0.128379166F);
  const auto [r, biased] = reduce_by_ln2(polynomial(size - splat(1), 0.000133162131F, -0.00160284626F, 0.00956705444F,
                                                    -0.0413041217F, -0.843167139F, -2.63896284F, -1.84960556F),
                                         127);
  const Floats far = hn::NegMulAdd(exp_reduced(r, 1), power_of_two(biased), splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(1), hn::MulAdd(near, size, size), far), x);
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
