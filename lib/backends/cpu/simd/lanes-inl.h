// What each Function and conversion does to a vector of 32-bit lanes. Integers and bools travel as the bits of floats.
// Highway includes this once for each target.
#if defined(GRADC_CPU_SIMD_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADC_CPU_SIMD_LANES_INL_H
#undef GRADC_CPU_SIMD_LANES_INL_H
#else
#define GRADC_CPU_SIMD_LANES_INL_H
#endif

#include <cmath>

#include "backends/cpu/simd/exponents-inl.h"
#include "graph/function.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {

using UnsignedTag = hn::ScalableTag<uint32_t>;
using Unsigneds = hn::Vec<UnsignedTag>;
constexpr UnsignedTag kUnsigneds;

HWY_INLINE Floats as_bools(hn::Mask<FloatTag> mask) { return hn::VecFromMask(kFloats, mask); }
HWY_INLINE Floats as_bools(hn::Mask<IntTag> mask) { return from_bits(hn::VecFromMask(kInts, mask)); }

HWY_INLINE Floats where(Floats condition, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX2
  return hn::IfThenElse(hn::MaskFromVec(condition), a, b);
#else
  return hn::Or(hn::And(condition, a), hn::AndNot(condition, b));
#endif
}

// Highway's one-lane rounding loses the sign of a zero.
template <Function kFunction>
HWY_INLINE Floats round_by(Floats x) {
#if HWY_TARGET == HWY_SCALAR
  if constexpr (kFunction == Function::Floor) return splat(std::floor(x.raw));
  if constexpr (kFunction == Function::Ceil) return splat(std::ceil(x.raw));
  return splat(std::nearbyint(x.raw));
#else
  if constexpr (kFunction == Function::Floor) return hn::CopySign(hn::Floor(x), x);
  if constexpr (kFunction == Function::Ceil) return hn::CopySign(hn::Ceil(x), x);
  return hn::CopySign(hn::Round(x), x);
#endif
}

HWY_INLINE Floats square_root(Floats x) {
#if HWY_TARGET == HWY_SCALAR
  return splat(std::sqrt(x.raw));
#else
  return hn::Sqrt(x);
#endif
}

// A unary function ignores `b`. Here and for integers, one that is left out gives void, and runs as a plain loop.
template <Function kFunction>
HWY_INLINE auto on_floats([[maybe_unused]] Floats a, [[maybe_unused]] Floats b) {
  using enum Function;
  if constexpr (kFunction == Neg) return hn::Neg(a);
  if constexpr (kFunction == Abs) return hn::AndNot(splat(-0.0F), a);
  if constexpr (kFunction == Sign) return hn::IfThenElseZero(hn::Abs(a) > splat(0), hn::CopySignToAbs(splat(1), a));
  if constexpr (kFunction == Sqrt) return square_root(a);
  if constexpr (kFunction == Rsqrt) return splat(1) / square_root(a);
  if constexpr (kFunction == Exp) return exp(a);
  if constexpr (kFunction == Log) return log(a);
  if constexpr (kFunction == Expm1) return expm1(a);
  if constexpr (kFunction == Log1p) return log1p(a);
  if constexpr (kFunction == Sin || kFunction == Cos) return sine_or_cosine<kFunction == Cos>(a);
  if constexpr (kFunction == Tanh) return tanh(a);
  if constexpr (kFunction == Sigmoid) return sigmoid(a);
  if constexpr (kFunction == Erf) return erf(a);
  if constexpr (kFunction == Floor || kFunction == Ceil || kFunction == Round) return round_by<kFunction>(a);
  if constexpr (kFunction == Exponent) return Exponents<float>::of(a);
  if constexpr (kFunction == Ldexp) return Exponents<float>::scale(a, b);
  if constexpr (kFunction == Add) return a + b;
  if constexpr (kFunction == Sub) return a - b;
  if constexpr (kFunction == Mul) return a * b;
  if constexpr (kFunction == Div) return a / b;
  if constexpr (kFunction == Rem) return remainder(a, b);
  if constexpr (kFunction == Max) return hn::Or(at_least(a, b), as_bools(hn::IsNaN(b)));
  if constexpr (kFunction == Min) return hn::Or(at_most(a, b), as_bools(hn::IsNaN(b)));
  if constexpr (kFunction == Eq) return as_bools(a == b);
  if constexpr (kFunction == Ne) return as_bools(hn::Not(a == b));
  if constexpr (kFunction == Lt) return as_bools(a < b);
  if constexpr (kFunction == Le) return as_bools(a <= b);
}

HWY_INLINE Unsigneds mix(Unsigneds x) {
  x = hn::Xor(x, hn::ShiftRight<16>(x)) * hn::Set(kUnsigneds, 0x7feb352dU);
  x = hn::Xor(x, hn::ShiftRight<15>(x)) * hn::Set(kUnsigneds, 0x846ca68bU);
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

template <Function kFunction>
HWY_INLINE auto on_integers(Floats a, Floats b) {
  using enum Function;
  [[maybe_unused]] const Unsigneds x = hn::BitCast(kUnsigneds, a);
  [[maybe_unused]] const Unsigneds y = hn::BitCast(kUnsigneds, b);
  if constexpr (kFunction == Not) return from_bits(hn::Not(bits_of(a)));
  if constexpr (kFunction == And) return hn::And(a, b);
  if constexpr (kFunction == Or) return hn::Or(a, b);
  if constexpr (kFunction == Xor) return hn::Xor(a, b);
  if constexpr (kFunction == Add) return hn::BitCast(kFloats, x + y);
  if constexpr (kFunction == Sub) return hn::BitCast(kFloats, x - y);
  if constexpr (kFunction == Mul) return hn::BitCast(kFloats, x * y);
  if constexpr (kFunction == Max) return from_bits(hn::Max(bits_of(a), bits_of(b)));
  if constexpr (kFunction == Min) return from_bits(hn::Min(bits_of(a), bits_of(b)));
  if constexpr (kFunction == Eq) return as_bools(bits_of(a) == bits_of(b));
  if constexpr (kFunction == Ne) return as_bools(hn::Not(bits_of(a) == bits_of(b)));
  if constexpr (kFunction == Lt) return as_bools(bits_of(a) < bits_of(b));
  if constexpr (kFunction == Le) return as_bools(hn::Not(bits_of(b) < bits_of(a)));
  if constexpr (kFunction == Hash) {
    return hn::BitCast(kFloats, mix(hn::Xor(x, mix(y + hn::Set(kUnsigneds, 0x9e3779b9U)))));
  }
}

template <DType kFrom, DType kTo>
HWY_INLINE Floats convert(Floats x) {
  using enum DType;
  if constexpr (kFrom == Bool) return hn::And(x, kTo == F32 ? splat(1) : from_bits(hn::Set(kInts, 1)));
  if constexpr (kFrom == F32 && kTo == Bool) return on_floats<Function::Ne>(x, splat(0));
  if constexpr (kFrom == I32 && kTo == Bool) return on_integers<Function::Ne>(x, splat(0));
  if constexpr (kFrom == I32 && kTo == F32) return hn::ConvertTo(kFloats, bits_of(x));
  if constexpr (kFrom == F32 && kTo == I32) return hn::IfThenElseZero(x == x, from_bits(hn::ConvertTo(kInts, x)));
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
