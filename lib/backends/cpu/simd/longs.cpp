// Vector loops for the functions of i64 that the oldest instruction sets, and so the plain loops, take one at a time.
#include <type_traits>

#include "backends/cpu/dispatch.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/simd/lookahead.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/longs.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

using LongTag = hn::ScalableTag<int64_t>;
using Longs = hn::Vec<LongTag>;
constexpr LongTag kLongs;
constexpr int64_t kLongLanes = HWY_LANES(int64_t);

// Below 2^51, numbers convert to and from f64 by an addition, and their rounded quotient truncates as the exact one
// does.
template <bool kGivesRemainder>
HWY_INLINE Longs divide(Longs a, Longs b) {
  const hn::RebindToFloat<LongTag> doubles;
  const Longs zero = hn::Zero(kLongs);
  const Longs half = hn::Set(kLongs, int64_t{1} << 50);
  const Longs beyond = hn::And(hn::Or(a + half, b + half), hn::Set(kLongs, -(int64_t{1} << 51)));
  if (HWY_LIKELY(hn::AllTrue(kLongs, hn::AndNot(b == zero, beyond == zero)))) {
    const auto bias = hn::Set(doubles, 0x1.8p52);
    const auto x = hn::BitCast(doubles, a + hn::BitCast(kLongs, bias)) - bias;
    const auto y = hn::BitCast(doubles, b + hn::BitCast(kLongs, bias)) - bias;
    const auto quotient = hn::Trunc(x / y);
    return hn::BitCast(kLongs, (kGivesRemainder ? x - quotient * y : quotient) + bias) - hn::BitCast(kLongs, bias);
  }
  int64_t x[kLongLanes];
  int64_t y[kLongLanes];
  hn::StoreU(a, kLongs, x);
  hn::StoreU(b, kLongs, y);
  for (int64_t i = 0; i < kLongLanes; ++i) {
    if (y[i] == 0 || y[i] == -1) {
      x[i] = kGivesRemainder ? 0 : static_cast<int64_t>(static_cast<uint64_t>(x[i]) * static_cast<uint64_t>(y[i]));
    } else {
      x[i] = kGivesRemainder ? x[i] % y[i] : x[i] / y[i];
    }
  }
  return hn::LoadU(kLongs, x);
}

// Void for the functions that are left to the plain loops.
template <Function kFunction>
HWY_INLINE auto on_longs([[maybe_unused]] Longs a, [[maybe_unused]] Longs b) {
  using enum Function;
  if constexpr (kFunction == Div || kFunction == Rem) return divide<kFunction == Rem>(a, b);
  if constexpr (kFunction == Add) return a + b;
  if constexpr (kFunction == Sub) return a - b;
  if constexpr (kFunction == Xor) return hn::Xor(a, b);
  if constexpr (kFunction == Sign)
    return hn::VecFromMask(kLongs, a < hn::Zero(kLongs)) - hn::VecFromMask(kLongs, hn::Zero(kLongs) < a);
  if constexpr (kFunction == Max) return hn::Max(a, b);
  if constexpr (kFunction == Min) return hn::Min(a, b);
  if constexpr (kFunction == Eq) return hn::VecFromMask(kLongs, a == b);
  if constexpr (kFunction == Ne) return hn::Not(hn::VecFromMask(kLongs, a == b));
  if constexpr (kFunction == Lt) return hn::VecFromMask(kLongs, a < b);
  if constexpr (kFunction == Le) return hn::Not(hn::VecFromMask(kLongs, b < a));
}

template <Function kFunction>
GRADC_READS_MARGINS void apply_to_longs(LoopArguments arguments) {
  const LoopOperands loop = arguments;  // Or each store would make them be read again.
  const int64_t* a = as<int64_t>(loop.a);
  constexpr bool kIsUnary = arity(kFunction) == 1;
  const int64_t* b = kIsUnary ? a : as<int64_t>(loop.b);
#pragma GCC unroll 2
  for (int64_t i = 0; i < loop.count; i += kLongLanes) {
    prefetch_later_tile(a + i);
    if constexpr (!kIsUnary) prefetch_later_tile(b + i);
    const Longs result = on_longs<kFunction>(hn::LoadU(kLongs, a + i), hn::LoadU(kLongs, b + i));
    if constexpr (is_comparison(kFunction)) {
      const hn::Rebind<uint32_t, LongTag> bools;
      hn::StoreU(hn::TruncateTo(bools, hn::BitCast(hn::RebindToUnsigned<LongTag>(), result)), bools,
                 as<uint32_t>(loop.result) + i);
    } else {
      hn::StoreU(result, kLongs, as<int64_t>(loop.result) + i);
    }
  }
}

GRADC_READS_MARGINS void select_longs(LoopArguments arguments) {
  const LoopOperands loop = arguments;
  for (int64_t i = 0; i < loop.count; i += kLongLanes) {
    const Longs mask = hn::PromoteTo(kLongs, hn::LoadU(hn::Rebind<int32_t, LongTag>(), as<int32_t>(loop.a) + i));
    const Longs chosen =
        hn::IfVecThenElse(mask, hn::LoadU(kLongs, as<int64_t>(loop.b) + i), hn::LoadU(kLongs, as<int64_t>(loop.c) + i));
    hn::StoreU(chosen, kLongs, as<int64_t>(loop.result) + i);
  }
}

template <bool kAreBools>
GRADC_READS_MARGINS void widen_to_longs(LoopArguments arguments) {
  const LoopOperands loop = arguments;
  for (int64_t i = 0; i < loop.count; i += kLongLanes) {
    const Longs wide = hn::PromoteTo(kLongs, hn::LoadU(hn::Rebind<int32_t, LongTag>(), as<int32_t>(loop.a) + i));
    hn::StoreU(kAreBools ? hn::And(wide, hn::Set(kLongs, 1)) : wide, kLongs, as<int64_t>(loop.result) + i);
  }
}

template <Function kFunction>
Loop choose_loop() {
  if constexpr (kFunction == Function::Where) return select_longs;
  if constexpr (!std::is_void_v<decltype(on_longs<kFunction>(Longs(), Longs()))>) return apply_to_longs<kFunction>;
  return nullptr;
}

}  // namespace

Loop loop_on_longs(Function function) {
  if (kLongLanes == 1) return nullptr;
  return for_function<Loop>(function, []<Function kFunction>() { return choose_loop<kFunction>(); });
}

Loop loop_converting_longs(DType from, DType to) {
  if (kLongLanes == 1 || to != DType::I64) return nullptr;
  if (from == DType::Bool) return widen_to_longs<true>;
  return from == DType::I32 ? widen_to_longs<false> : nullptr;
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
