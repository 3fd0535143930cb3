// Converts between bytes as they are stored and 32-bit lanes.
#include "backends/cpu/memory.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/widen_bytes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

template <class Byte>
GRADC_READS_MARGINS void widen(LoopArguments loop) {
  const hn::Rebind<Byte, IntTag> bytes;
  const Byte* source = as<Byte>(loop.a);
  auto* target = as<int32_t>(loop.result);
  const int64_t count = loop.count;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += kLanes)
    hn::StoreU(hn::PromoteTo(kInts, hn::LoadU(bytes, source + i)), kInts, target + i);
}

// Stores the low bytes of `lanes(i)`, for whole vectors. Returns how many.
template <class Lanes>
HWY_INLINE int64_t store_low_bytes(uint8_t* target, int64_t count, Lanes lanes) {
  int64_t i = 0;
#if HWY_TARGET == HWY_AVX2
  // Four vectors take fewer shuffles together.
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const auto low = [&](int64_t vector) { return hn::And(lanes(i + vector * kLanes), hn::Set(kInts, 0xff)).raw; };
    const __m256i mixed = _mm256_packus_epi16(_mm256_packus_epi32(low(0), low(1)), _mm256_packus_epi32(low(2), low(3)));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(target + i),
                        _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
#endif
  const hn::Rebind<uint8_t, IntTag> bytes;
  for (; i + kLanes <= count; i += kLanes)
    hn::StoreU(hn::DemoteTo(bytes, hn::And(lanes(i), hn::Set(kInts, 0xff))), bytes, target + i);
  return i;
}

void narrow(LoopArguments loop) {
  const int32_t* source = as<int32_t>(loop.a);
  auto* target = as<uint8_t>(loop.result);
  int64_t i = store_low_bytes(target, loop.count, [source](int64_t at) { return hn::LoadU(kInts, source + at); });
  for (; i < loop.count; ++i) target[i] = static_cast<uint8_t>(source[i]);
}

}  // namespace

ByteLoops byte_loops() { return {widen<uint8_t>, widen<int8_t>, narrow}; }

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
