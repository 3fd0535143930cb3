// Taking out and putting back the powers of two of floats and doubles. Highway includes this once for each target.
#if defined(GRADC_CPU_SIMD_EXPONENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADC_CPU_SIMD_EXPONENTS_INL_H
#undef GRADC_CPU_SIMD_EXPONENTS_INL_H
#else
#define GRADC_CPU_SIMD_EXPONENTS_INL_H
#endif

#include <cstdint>
#include <limits>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {

template <class T>
struct Exponents {
  using Vector = hn::Vec<hn::ScalableTag<T>>;
  using Limits = std::numeric_limits<T>;

  static constexpr hn::ScalableTag<T> kTag{};
  static constexpr hn::RebindToUnsigned<hn::ScalableTag<T>> kBits{};
  static constexpr int kFractionBits = Limits::digits - 1;
  static constexpr T kBias = Limits::max_exponent - 1;
  static constexpr T kWhole = uint64_t{1} << kFractionBits;  // From here on, the last bit counts ones.

  static HWY_INLINE Vector all(T value) { return hn::Set(kTag, value); }

  // Function::Exponent.
  static HWY_INLINE Vector of(Vector x) {
#if HWY_TARGET == HWY_AVX3
    Vector exponent;
    if constexpr (sizeof(T) == 4) exponent.raw = _mm512_maskz_getexp_ps(0xffff, x.raw);
    if constexpr (sizeof(T) == 8) exponent.raw = _mm512_maskz_getexp_pd(0xff, x.raw);
    return hn::IfThenElseZero(hn::IsFinite(exponent), exponent);
#else
    const Vector size = hn::Abs(x);
    const auto is_subnormal = size < all(Limits::min());
    const Vector normal = hn::IfThenElse(is_subnormal, size * all(kWhole), size);
    const Vector biased = hn::BitCast(kTag, hn::ShiftRight<kFractionBits>(hn::BitCast(kBits, normal)));
    const Vector exponent = hn::Or(biased, all(kWhole)) - all(kWhole + kBias);
    return hn::IfThenElseZero(hn::And(size > all(0), size < all(Limits::infinity())),
                              exponent - hn::IfThenElseZero(is_subnormal, all(kFractionBits)));
#endif
  }

  // Function::Ldexp.
  static HWY_INLINE Vector scale(Vector x, Vector power) {
#if HWY_TARGET == HWY_AVX3
    if constexpr (sizeof(T) == 4) return {_mm512_maskz_scalef_ps(0xffff, x.raw, power.raw)};
    if constexpr (sizeof(T) == 8) return {_mm512_maskz_scalef_pd(0xff, x.raw, power.raw)};
#else
    // Past the clamp, every result is a zero or an infinity. Each third of the power is normal.
    const Vector n = hn::Min(hn::Max(power, all(6 - 3 * kBias)), all(3 * kBias - 6));
    const Vector rounder = all(kWhole * 3 / 2 + kBias);
    const Vector biased_third = hn::MulAdd(n, all(T{1} / 3), rounder);
    const Vector third = biased_third - rounder;
    return x * from_biased(biased_third) * from_biased(biased_third) * from_biased(n - third - third + rounder);
#endif
  }

  static HWY_INLINE Vector from_biased(Vector in_last_bits) {
    return hn::BitCast(kTag, hn::ShiftLeft<kFractionBits>(hn::BitCast(kBits, in_last_bits)));
  }
};

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
