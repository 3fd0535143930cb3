// Vector loops for the commonest functions of f64.
#include <type_traits>

#include "backends/cpu/dispatch.h"
#include "backends/cpu/memory.h"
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

// As for floats, with the Taylor series.
HWY_INLINE Doubles exp_of_doubles(Doubles x) {
  constexpr int kDegree = 13;
  const hn::RebindToUnsigned<DoubleTag> bits;
  x = hn::IfThenElse(x < wide(-746), wide(-746), hn::IfThenElse(x > wide(710), wide(710), x));
  const Doubles rounder = wide(0x1.8p52 + 2046);
  const Doubles shifted = hn::MulAdd(x, wide(1.4426950408889634), rounder);
  const Doubles n = shifted - rounder;
  const Doubles r = hn::NegMulAdd(n, wide(1.9082149292705877e-10), hn::NegMulAdd(n, wide(0x1.62e42feep-1), x));
  double factorial = 6227020800;  // Of the degree.
  Doubles series = wide(1 / factorial);
#pragma GCC unroll 13
  for (int power = kDegree; power > 0; --power) series = hn::MulAdd(series, r, wide(1 / (factorial /= power)));
  const auto biased = hn::BitCast(bits, shifted);
  const auto half = hn::ShiftRight<1>(biased);
  return series * hn::BitCast(kDoubles, hn::ShiftLeft<52>(half)) *
         hn::BitCast(kDoubles, hn::ShiftLeft<52>(biased - half));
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
    hn::StoreU(on_doubles<kFunction>(hn::LoadU(kDoubles, a + i), hn::LoadU(kDoubles, b + i)), kDoubles,
               as<double>(loop.result) + i);
  }
}

template <Function kFunction>
Loop choose_loop() {
  if constexpr (!std::is_void_v<decltype(on_doubles<kFunction>(wide(0), wide(0)))>) return apply_to_doubles<kFunction>;
  return nullptr;
}

}  // namespace

Loop loop_on_doubles(Function function) {
  return for_function<Loop>(function, []<Function kFunction>() { return choose_loop<kFunction>(); });
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
