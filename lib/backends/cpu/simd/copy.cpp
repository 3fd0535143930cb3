// Moves the rows of a tile into scratch, and converts them from and to 16-bit floats and bools.
#include <algorithm>
#include <array>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/copy.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

GRADC_READS_MARGINS void load_runs(std::byte* target, const std::byte* source, std::span<const Run> runs,
                                   int64_t stride) {
  for (const Run& run : runs) {
    float* to = as<float>(target) + run.column;
    const int64_t length = run.length;
    if (run.offset == Run::kOutside || stride == 0) {
      const Floats value = splat(run.offset == Run::kOutside ? 0 : as<float>(source)[run.offset]);
      for (int64_t i = 0; i < length; i += kLanes) hn::StoreU(value, kFloats, to + i);
      continue;
    }
    const float* from = as<float>(source) + run.offset;
    if (stride == 1) {
      for (int64_t i = 0; i < length; i += kLanes) hn::StoreU(hn::LoadU(kFloats, from + i), kFloats, to + i);
#if HWY_TARGET != HWY_SCALAR
    } else if (stride == 2) {
      for (int64_t i = 0; i < length; i += kLanes) {
        const Floats low = hn::LoadU(kFloats, from + 2 * i);
        hn::StoreU(hn::ConcatEven(kFloats, hn::LoadU(kFloats, from + 2 * i + kLanes), low), kFloats, to + i);
      }
#endif
    } else {
      for (int64_t i = 0; i < length; ++i) to[i] = from[i * stride];
    }
  }
}

GRADC_READS_MARGINS void shuffle(std::byte* target, const std::byte* source, std::span<const Shuffle> shuffles,
                                 const int32_t* patterns) {
  constexpr int64_t kPrefetchDistance = 512;
  Ints result = hn::Zero(kInts);
  for (const Shuffle& step : shuffles) {
    __builtin_prefetch(as<int32_t>(source) + step.source + kPrefetchDistance);
    const Ints pattern = hn::LoadU(kInts, patterns + step.pattern);
    const Ints moved = hn::TableLookupLanes(hn::LoadU(kInts, as<int32_t>(source) + step.source),
                                            hn::IndicesFromVec(kInts, hn::And(pattern, hn::Set(kInts, kLanes - 1))));
    result = hn::OrAnd(hn::AndNot(hn::BroadcastSignBit(pattern), moved), result, hn::Set(kInts, step.keeps));
    hn::StoreU(result, kInts, as<int32_t>(target) + step.column);
  }
}

// Where a vector's picks are near each other, one load and one shuffle serve them all.
struct NearPicks {
  std::array<int32_t, kLanes> lanes;
  int64_t lowest;
  bool are_near;
};

NearPicks near_picks(std::span<const int64_t> wanted) {
  const auto [lowest, highest] = std::ranges::minmax(wanted);
  NearPicks near{{}, lowest, std::ssize(wanted) == kLanes && highest - lowest < kLanes};
  for (size_t lane = 0; lane < wanted.size(); ++lane) near.lanes[lane] = static_cast<int32_t>(wanted[lane] - lowest);
  return near;
}

GRADC_READS_MARGINS void pick(const Operand& target, const std::byte* source, std::span<const int64_t> starts,
                              std::span<const int64_t> picks) {
  constexpr int64_t kVectorsAtOnce = 64;
  std::array<NearPicks, kVectorsAtOnce> vectors;
  for (int64_t first = 0; first < std::ssize(picks); first += kVectorsAtOnce * kLanes) {
    const int64_t count = std::min(kVectorsAtOnce, ceil_div(std::ssize(picks) - first, kLanes));
    const auto wanted = [&](int64_t vector) {
      const int64_t column = first + vector * kLanes;
      return picks.subspan(column, std::min<int64_t>(kLanes, std::ssize(picks) - column));
    };
    for (int64_t vector = 0; vector < count; ++vector) vectors[vector] = near_picks(wanted(vector));
    for (int64_t row = 0; row < std::ssize(starts); ++row) {
      const int32_t* from = as<int32_t>(source) + starts[row];
      const int32_t* ahead = from + picks.size();  // The rows are more streams than the processor follows by itself.
      int32_t* to = as<int32_t>(target.row(row)) + first;
      for (int64_t vector = 0; vector < count; ++vector, to += kLanes) {
        const NearPicks& near = vectors[vector];
        if (!near.are_near) {
          std::ranges::transform(wanted(vector), to, [&](int64_t at) { return from[at]; });
          continue;
        }
        __builtin_prefetch(ahead + near.lowest);
        const auto pattern = hn::SetTableIndices(kInts, near.lanes.data());
        hn::StoreU(hn::TableLookupLanes(hn::LoadU(kInts, from + near.lowest), pattern), kInts, to);
      }
    }
  }
}

template <class Stored>
GRADC_READS_MARGINS void widen(LoopArguments loop) {
  for (int64_t i = 0; i < loop.count; i += kLanes) {
    hn::StoreU(load_widened(kFloats, as<Stored>(loop.a) + i), kFloats, as<float>(loop.result) + i);
  }
}

void narrow_f16(LoopArguments loop) {
  const float* source = as<float>(loop.a);
  int64_t i = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON  // Highway's own conversion truncates.
  const hn::Rebind<hwy::float16_t, FloatTag> halves;
  for (; i + kLanes <= loop.count; i += kLanes) {
    hn::StoreU(hn::DemoteTo(halves, hn::LoadU(kFloats, source + i)), halves, as<hwy::float16_t>(loop.result) + i);
  }
#endif
  for (; i < loop.count; ++i) as<uint16_t>(loop.result)[i] = float_to_f16(source[i]);
}

void narrow_bf16(LoopArguments loop) {
  const float* source = as<float>(loop.a);
  const hn::Rebind<int16_t, IntTag> halves;
  int64_t i = 0;
  for (; i + kLanes <= loop.count; i += kLanes) {
    const Floats x = hn::LoadU(kFloats, source + i);
    const Ints bits = bits_of(hn::IfThenElse(hn::IsNaN(x), splat(std::numeric_limits<float>::quiet_NaN()), x));
    const Ints rounded = bits + hn::Set(kInts, 0x7fff) + hn::And(hn::ShiftRight<16>(bits), hn::Set(kInts, 1));
    hn::StoreU(hn::DemoteTo(halves, hn::ShiftRight<16>(rounded)), halves, as<int16_t>(loop.result) + i);
  }
  for (; i < loop.count; ++i) as<uint16_t>(loop.result)[i] = float_to_bf16(source[i]);
}

GRADC_READS_MARGINS void widen_bools(LoopArguments loop) {
  const hn::Rebind<uint8_t, IntTag> bytes;
  for (int64_t i = 0; i < loop.count; i += kLanes) {
    const Ints wide = hn::PromoteTo(kInts, hn::LoadU(bytes, as<uint8_t>(loop.a) + i));
    hn::StoreU(hn::VecFromMask(kInts, wide > hn::Zero(kInts)), kInts, as<int32_t>(loop.result) + i);
  }
}

void narrow_bools(LoopArguments loop) {
  const int32_t* source = as<int32_t>(loop.a);
  const hn::Rebind<uint8_t, IntTag> bytes;
  int64_t i = 0;
  for (; i + kLanes <= loop.count; i += kLanes) {
    hn::StoreU(hn::DemoteTo(bytes, hn::And(hn::LoadU(kInts, source + i), hn::Set(kInts, 1))), bytes,
               as<uint8_t>(loop.result) + i);
  }
  for (; i < loop.count; ++i) as<uint8_t>(loop.result)[i] = source[i] & 1;
}

}  // namespace

CopyRoutines copy_routines() {
  return {load_runs,  shuffle,     pick,        widen<hwy::float16_t>, widen<hwy::bfloat16_t>,
          narrow_f16, narrow_bf16, widen_bools, narrow_bools};
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
