// The register tiles of a matrix product, and the other routines that move or multiply blocks.
#include <algorithm>
#include <array>

#include "cpu/memory.h"
#include "cpu/simd/routines.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/product.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/pack-inl.h"
#include "cpu/simd/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

// Six rows of sums, one row of b and a broadcast of a take 15 of 16 registers, or 29 of 32. Twelve sums in flight cover
// the latency of two multiply-add units.
constexpr int kRows = ProductRoutines::kPanelRows;
constexpr int kVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;

template <class T, int kTileRows, int kTileVectors>
GRADC_READS_MARGINS void multiply_tile(const Product& product, const int64_t* row_offsets, const T* b, T* c) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kWidth = HWY_LANES(T);
  using Vector = hn::Vec<decltype(kTag)>;
  const T* rows[kTileRows];
  Vector sums[kTileRows][kTileVectors];
#pragma GCC unroll 6
  for (int i = 0; i < kTileRows; ++i) {
    rows[i] = as<T>(product.a) + row_offsets[i];
    asm("" : "+r"(rows[i]));  // Keeps a register for each row, so that its address needs no addition.
#pragma GCC unroll 4
    for (int j = 0; j < kTileVectors; ++j) sums[i][j] = hn::Zero(kTag);
  }
  const int64_t b_pitch = product.b_pitch;
#pragma GCC unroll 2
  for (const int64_t offset : product.depth_offsets) {
    Vector columns[kTileVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kTileVectors; ++j) columns[j] = hn::LoadU(kTag, b + j * kWidth);
    b += b_pitch;
#pragma GCC unroll 6
    for (int i = 0; i < kTileRows; ++i) {
      const Vector a = hn::Set(kTag, rows[i][offset]);
#pragma GCC unroll 4
      for (int j = 0; j < kTileVectors; ++j) sums[i][j] = hn::MulAdd(a, columns[j], sums[i][j]);
    }
  }
  const int64_t c_pitch = product.c_pitch;
  const bool accumulates = product.accumulates;
#pragma GCC unroll 6
  for (int i = 0; i < kTileRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kTileVectors; ++j) {
      T* at = c + i * c_pitch + j * kWidth;
      hn::StoreU(accumulates ? hn::LoadU(kTag, at) + sums[i][j] : sums[i][j], kTag, at);
    }
  }
}

template <class T>
using TileRoutine = void (*)(const Product&, const int64_t*, const T*, T*);

template <class T, int... kIndex>
constexpr std::array<TileRoutine<T>, sizeof...(kIndex)> tile_table(std::integer_sequence<int, kIndex...> /*indices*/) {
  return {multiply_tile<T, kIndex / kVectors + 1, kIndex % kVectors + 1>...};
}

// A strip of `a` stays in the first-level cache while the panels of `b` stream past it from the second.
template <class T>
void multiply_as(const Product& product) {
  static constexpr auto kTiles = tile_table<T>(std::make_integer_sequence<int, kRows * kVectors>());
  constexpr int64_t kWidth = HWY_LANES(T);
  const int64_t rows = std::ssize(product.row_offsets);
  const int64_t vectors = ceil_div(product.columns, kWidth);
  const int64_t upcoming = std::ssize(product.upcoming);
  const int64_t upcoming_share =
      upcoming == 0 ? 0 : ceil_div(upcoming, ceil_div(rows, kRows) * ceil_div(vectors, kVectors));
  int64_t fetched = 0;
  for (int64_t row = 0; row < rows;) {
    // The last two strips share their rows, since a strip of one or two would wait on latency.
    const int64_t left = rows - row;
    const int64_t strip = left <= kRows ? left : std::min<int64_t>(kRows, (left + 1) / 2);
    const T* b = as<T>(product.b);
    T* c = as<T>(product.c) + row * product.c_pitch;
    for (int64_t vector = 0; vector < vectors; vector += kVectors, b += product.b_panel_stride) {
      for (const int64_t end = std::min(upcoming, fetched + upcoming_share); fetched < end; fetched += kCacheLine) {
        __builtin_prefetch(&product.upcoming[fetched], 0, 2);
      }
      const int64_t tile = (strip - 1) * kVectors + std::min<int64_t>(kVectors, vectors - vector) - 1;
      kTiles[tile](product, &product.row_offsets[row], b, c + vector * kWidth);
    }
    row += strip;
  }
}

void multiply(DType dtype, const Product& product) {
  dtype == DType::F64 ? multiply_as<double>(product) : multiply_as<float>(product);
}

void pack(DType dtype, const Packing& packing) {
  switch (dtype) {
    case DType::F64: return Packer<double>::pack(packing);
    case DType::F16: return Packer<hwy::float16_t>::pack(packing);
    case DType::BF16: return Packer<hwy::bfloat16_t>::pack(packing);
    default: return Packer<float>::pack(packing);
  }
}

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

template <class Stored>
GRADC_READS_MARGINS void widen(LoopArguments loop) {
  for (int64_t i = 0; i < loop.count; i += kLanes) {
    hn::StoreU(load_widened(kFloats, as<Stored>(loop.a) + i), kFloats, as<float>(loop.result) + i);
  }
}

void narrow_f16(LoopArguments loop) {
  const float* source = as<float>(loop.a);
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128  // Highway's portable conversion truncates.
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

}  // namespace

ProductRoutines product_routines() {
  return {4 * kLanes, kVectors, pack, multiply, softmax, softmax_back, scale_columns, dot_columns};
}
CopyRoutines copy_routines() {
  return {load_runs, shuffle, widen<hwy::float16_t>, widen<hwy::bfloat16_t>, narrow_f16, narrow_bf16};
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
