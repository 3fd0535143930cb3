// Converts between bytes as they are stored and 32-bit lanes, and quantises on the way.
#include <array>
#include <cstring>
#include <limits>
#include <type_traits>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/byte_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/lanes-inl.h"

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

template <class Byte>
GRADC_READS_MARGINS void centre(LoopArguments loop) {
  const hn::Rebind<Byte, IntTag> bytes;
  const Byte* source = as<Byte>(loop.a);
  const Unsigneds zero = hn::Set(kUnsigneds, *as<uint32_t>(loop.b));
  auto* target = as<float>(loop.result);
  const int64_t count = loop.count;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += kLanes) {
    const Unsigneds wide = hn::BitCast(kUnsigneds, hn::PromoteTo(kInts, hn::LoadU(bytes, source + i)));
    hn::StoreU(hn::ConvertTo(kFloats, hn::BitCast(kInts, wide - zero)), kFloats, target + i);
  }
}

// Stores the first `count` of the integers that `lanes(i)` gives, which are in the range of a Byte, xor `flipped`.
template <class Byte, class Lanes>
HWY_INLINE void store_bytes(std::byte* bytes, int64_t count, uint8_t flipped, const Lanes& lanes) {
  Byte* target = as<Byte>(bytes);
  int64_t i = 0;
#if HWY_TARGET == HWY_AVX2
  // Four vectors take fewer shuffles together.
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const __m256i low = _mm256_packs_epi32(lanes(i).raw, lanes(i + kLanes).raw);
    const __m256i high = _mm256_packs_epi32(lanes(i + 2 * kLanes).raw, lanes(i + 3 * kLanes).raw);
    const __m256i mixed = std::is_signed_v<Byte> ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
    const __m256i ordered = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(target + i),
                        _mm256_xor_si256(ordered, _mm256_set1_epi8(static_cast<char>(flipped))));
  }
#endif
  const hn::Rebind<Byte, IntTag> tag;
  for (; i < count; i += kLanes) {
    const auto narrow = hn::Xor(hn::DemoteTo(tag, lanes(i)), hn::Set(tag, static_cast<Byte>(flipped)));
    if (i + kLanes <= count) {
      hn::StoreU(narrow, tag, target + i);
    } else {
      std::array<Byte, kLanes> last{};
      hn::StoreU(narrow, tag, last.data());
      std::memcpy(target + i, last.data(), count - i);
    }
  }
}

struct LowBytes {
  const int32_t* source;
  HWY_INLINE Ints operator()(int64_t i) const { return hn::And(hn::LoadU(kInts, source + i), hn::Set(kInts, 0xff)); }
};

GRADC_READS_MARGINS void narrow(LoopArguments loop) {
  store_bytes<uint8_t>(loop.result, loop.count, 0, LowBytes{as<int32_t>(loop.a)});
}

template <class Byte, bool kDivides>
struct Quantiser {
  const float* source;
  Floats scale;
  Floats zero;

  HWY_INLINE explicit Quantiser(LoopArguments loop)
      : source(as<float>(loop.a)), scale(splat(*as<float>(loop.b))), zero(splat(*as<float>(loop.c))) {}

  HWY_INLINE Floats levels(int64_t i) const {
    const Floats x = hn::LoadU(kFloats, source + i);
    const Floats sum = hn::Round(kDivides ? x / scale : x) + zero;
    const Floats low = splat(std::numeric_limits<Byte>::lowest());
    const Floats clamped = hn::Min(hn::Max(sum, low), splat(std::numeric_limits<Byte>::max()));
    // x86's maximum is its second operand where the first is NaN.
    return HWY_TARGET <= HWY_AVX2 && !std::is_signed_v<Byte> ? clamped : hn::IfThenElseZero(sum == sum, clamped);
  }
  HWY_INLINE Ints operator()(int64_t i) const {
#if HWY_TARGET == HWY_AVX2
    return Ints{_mm256_cvttps_epi32(levels(i).raw)};  // Highway's would also guard against overflow.
#else
    return hn::ConvertTo(kInts, levels(i));
#endif
  }
};

template <class Byte, bool kDivides, uint8_t kFlipped = 0>
GRADC_READS_MARGINS void quantise(LoopArguments loop) {
  store_bytes<Byte>(loop.result, loop.count, kFlipped, Quantiser<Byte, kDivides>(loop));
}

template <class Byte, bool kDivides>
GRADC_READS_MARGINS void count_steps(LoopArguments loop) {
  const Quantiser<Byte, kDivides> quantiser(loop);
  auto* target = as<float>(loop.result);
  const int64_t count = loop.count;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += kLanes) hn::StoreU(quantiser.levels(i) - quantiser.zero, kFloats, target + i);
}

Loop to_bytes(Quantising form) {
  if (!form.is_signed) return form.divides ? quantise<uint8_t, true> : quantise<uint8_t, false>;
  if (form.flips) return form.divides ? quantise<int8_t, true, 0x80> : quantise<int8_t, false, 0x80>;
  return form.divides ? quantise<int8_t, true> : quantise<int8_t, false>;
}

Loop to_steps(Quantising form) {
  if (form.is_signed) return form.divides ? count_steps<int8_t, true> : count_steps<int8_t, false>;
  return form.divides ? count_steps<uint8_t, true> : count_steps<uint8_t, false>;
}

}  // namespace

ByteLoops byte_loops() {
  return {widen<uint8_t>, widen<int8_t>, narrow, centre<uint8_t>, centre<int8_t>, to_bytes, to_steps};
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
