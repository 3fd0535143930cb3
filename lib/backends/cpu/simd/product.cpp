// The register tiles of a matrix product.
#include <algorithm>
#include <array>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/lookahead.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

// Six rows of sums, one row of b and a broadcast of a take 15 of 16 registers, or 29 of 32. Twelve sums in flight cover
// the latency of two multiply-add units.
constexpr int kRows = ProductRoutines::kPanelRows;
constexpr int kVectors = kPanelVectors;
// A tile that looks ahead does so after each stretch of depth in which it reads this much of `b`.
constexpr int64_t kStretchBytes = 2048;
constexpr int64_t kStretch = kStretchBytes / (kVectors * kLanes * 4);

template <class T, int kTileRows, int kTileVectors, bool kLooksAhead>
GRADC_READS_MARGINS void multiply_tile(const Product& product, const int64_t* row_offsets, const T* b, T* c,
                                       Lookahead& lookahead) {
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
  std::span<const int64_t> left = product.depth_offsets;
  do {
    const auto stretch = left.first(kLooksAhead ? std::min<size_t>(left.size(), kStretch) : left.size());
    left = left.subspan(stretch.size());
    if constexpr (kLooksAhead) lookahead.step();
#pragma GCC unroll 2
    for (const int64_t offset : stretch) {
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
  } while (kLooksAhead && !left.empty());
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
using TileRoutine = void (*)(const Product&, const int64_t*, const T*, T*, Lookahead&);

// Only the widest tiles look ahead, which keeps the code small.
template <class T, bool kLooksAhead, int kTileRows, int kTileVectors>
constexpr TileRoutine<T> kTile = multiply_tile<T, kTileRows, kTileVectors, (kLooksAhead && kTileVectors == kVectors)>;

template <class T, bool kLooksAhead, int... kIndex>
constexpr std::array<TileRoutine<T>, sizeof...(kIndex)> tile_table(std::integer_sequence<int, kIndex...> /*indices*/) {
  return {kTile<T, kLooksAhead, kIndex / kVectors + 1, kIndex % kVectors + 1>...};
}

// A strip of `a` stays in the first-level cache while the panels of `b` stream past it from the second.
template <class T, bool kTilesLookAhead>
void multiply_as(const Product& product) {
  static constexpr auto kTiles = tile_table<T, kTilesLookAhead>(std::make_integer_sequence<int, kRows * kVectors>());
  constexpr int64_t kWidth = HWY_LANES(T);
  const int64_t rows = std::ssize(product.row_offsets);
  const int64_t vectors = ceil_div(product.columns, kWidth);
  const int64_t steps_per_tile = kTilesLookAhead ? ceil_div(std::ssize(product.depth_offsets), kStretch) : 1;
  Lookahead lookahead(product.upcoming, ceil_div(rows, kRows) * ceil_div(vectors, kVectors) * steps_per_tile);
  for (int64_t row = 0; row < rows;) {
    // The last two strips share their rows, since a strip of one or two would wait on latency.
    const int64_t left = rows - row;
    const int64_t strip = left <= kRows ? left : std::min<int64_t>(kRows, (left + 1) / 2);
    const T* b = as<T>(product.b);
    T* c = as<T>(product.c) + row * product.c_pitch;
    for (int64_t vector = 0; vector < vectors; vector += kVectors, b += product.b_panel_stride) {
      if constexpr (!kTilesLookAhead) lookahead.step();
      const int64_t tile = (strip - 1) * kVectors + std::min<int64_t>(kVectors, vectors - vector) - 1;
      kTiles[tile](product, &product.row_offsets[row], b, c + vector * kWidth, lookahead);
    }
    row += strip;
  }
}

void multiply(DType dtype, const Product& product) {
  if (dtype == DType::F64) return multiply_as<double, false>(product);
  // Looking ahead slows a tile, so it is left for between tiles unless that would take long bursts.
  const int64_t tiles = ceil_div(std::ssize(product.row_offsets), kRows) * ceil_div(product.columns, kVectors * kLanes);
  if (std::ssize(product.upcoming) > tiles * kStretchBytes) return multiply_as<float, true>(product);
  multiply_as<float, false>(product);
}

// Four rows of `b` at a time give memory four streams to work on.
constexpr int kDotRows = 3;
constexpr int kDotColumns = 4;

template <class T, int kTileRows>
GRADC_READS_MARGINS void dot_tile(const Product& product, const int64_t* row_offsets, const int64_t* column_offsets,
                                  int64_t columns, T* c) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kWidth = HWY_LANES(T);
  using Vector = hn::Vec<decltype(kTag)>;
  const T* a[kTileRows];
  const T* b[kDotColumns];
  Vector sums[kTileRows][kDotColumns];
#pragma GCC unroll 12
  for (int at = 0; at < kTileRows * kDotColumns; ++at) {
    const int i = at / kDotColumns;
    const int j = at % kDotColumns;
    a[i] = as<T>(product.a) + row_offsets[i] + product.depth_offsets[0];
    b[j] = as<T>(product.b) + column_offsets[std::min<int64_t>(j, columns - 1)];
    sums[i][j] = hn::Zero(kTag);
  }
  const int64_t depth = std::ssize(product.depth_offsets);
  const int64_t whole = depth / kWidth * kWidth;
  for (int64_t k = 0; k < whole; k += kWidth) {
#pragma GCC unroll 12
    for (int at = 0; at < kTileRows * kDotColumns; ++at) {
      const int i = at % kTileRows;
      const int j = at / kTileRows;
      sums[i][j] = hn::MulAdd(hn::LoadU(kTag, a[i] + k), hn::LoadU(kTag, b[j] + k), sums[i][j]);
    }
  }
  const auto is_left = hn::FirstN(kTag, depth - whole);
#pragma GCC unroll 12
  for (int at = 0; at < kTileRows * kDotColumns; ++at) {
    const int i = at / kDotColumns;
    const int j = at % kDotColumns;
    const Vector last = hn::IfThenElseZero(is_left, hn::LoadU(kTag, a[i] + whole) * hn::LoadU(kTag, b[j] + whole));
    const T sum = hn::GetLane(hn::SumOfLanes(kTag, sums[i][j] + last));
    T* result = c + i * product.c_pitch + j;
    if (j < columns) *result = product.accumulates ? *result + sum : sum;
  }
}

template <class T>
void multiply_rows_as(const Product& product, const int64_t* column_offsets) {
  static constexpr std::array kTiles = {dot_tile<T, 1>, dot_tile<T, 2>, dot_tile<T, kDotRows>};
  const int64_t rows = std::ssize(product.row_offsets);
  for (int64_t column = 0; column < product.columns; column += kDotColumns) {
    for (int64_t row = 0; row < rows; row += kDotRows) {
      kTiles[std::min<int64_t>(kDotRows, rows - row) - 1](product, &product.row_offsets[row], column_offsets + column,
                                                          product.columns - column,
                                                          as<T>(product.c) + row * product.c_pitch + column);
    }
  }
}

void multiply_rows(DType dtype, const Product& product, const int64_t* column_offsets) {
  dtype == DType::F64 ? multiply_rows_as<double>(product, column_offsets)
                      : multiply_rows_as<float>(product, column_offsets);
}

void pack(DType dtype, const Packing& packing) {
  if (dtype == DType::F16) return Packer<hwy::float16_t>::pack(packing);
  if (dtype == DType::BF16) return Packer<hwy::bfloat16_t>::pack(packing);
  dtype == DType::F64 ? Packer<double>::pack(packing) : Packer<float>::pack(packing);
}

}  // namespace

ProductRoutines product_routines() { return {4 * kLanes, kVectors, pack, multiply, multiply_rows}; }

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
