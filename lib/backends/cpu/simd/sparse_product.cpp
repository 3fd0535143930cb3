// Products that skip the zeros of `a`. A tile is one row, since no two rows have the same zeros. So each multiply-add
// loads its own vector of `b`, which runs near the full rate only from the first-level cache.
#include <algorithm>
#include <array>
#include <bit>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/lookahead.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/sparse_product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

// Eight sums in flight cover the latency of two multiply-add units.
constexpr int kTileVectors = std::min<int64_t>(8, SparseRoutines::kColumns / kLanes);

void mark(const float* values, int64_t channels, std::span<uint64_t> masks) {
  for (uint64_t& mask : masks) {
    uint64_t zeros = 0;
#pragma GCC unroll 8
    for (int64_t k = 0; k < SparseRoutines::kChannels; k += kLanes) {
      std::array<uint8_t, 8> bits{};
      hn::StoreMaskBits(kFloats, hn::LoadU(kFloats, values + k) == splat(0), bits.data());
      zeros |= (uint64_t{bits[1]} << 8 | bits[0]) << k;
    }
    mask = ~zeros & UINT64_MAX >> (SparseRoutines::kChannels - channels);
    values += SparseRoutines::kChannels;
  }
}

// Counts window by window, since the padding lies under fewer of them than other pixels do.
double density(const Product& product, int64_t channels, const uint64_t* masks) {
  int64_t count = 0;
  for (size_t k = 0; k < product.depth_offsets.size(); k += channels) {
    const uint64_t* tap = masks + product.depth_offsets[k] / SparseRoutines::kChannels;
    for (const int64_t row : product.row_offsets)
      count += std::popcount(tap[static_cast<uint64_t>(row) / SparseRoutines::kChannels]);
  }
  return static_cast<double>(count) / static_cast<double>(product.row_offsets.size() * product.depth_offsets.size());
}

bool is_faster(int64_t channels, int64_t columns, double density) {
  constexpr double kLatency = 4;
  constexpr double kRowCycles = 20;
  const auto vectors = static_cast<double>(std::min<int64_t>(kTileVectors, ceil_div(columns, kLanes)));
  const auto depth = static_cast<double>(channels);
  // A cycle starts two loads, or at best two multiply-adds.
  return density * depth * std::max(kLatency, (vectors + 2) / 2) + kRowCycles < 0.54 * depth * vectors;
}

bool are_finite(std::span<const std::byte> vectors) {
  // x - x is +0 if x is finite, and otherwise NaN.
  Floats differences = splat(0);
#pragma GCC unroll 4
  for (size_t at = 0; at < vectors.size(); at += 4 * kLanes) {
    const Floats x = hn::LoadU(kFloats, as<float>(&vectors[at]));
    differences = hn::Or(differences, hn::Sub(x, x));
  }
  return hn::AllFalse(kFloats, hn::IsNaN(differences));
}

// One pixel of every row's depth. Its `b` is small enough for the first-level cache.
struct Tap {
  const float* a;
  const uint64_t* masks;
  const float* b;
  float* c;
  float* unfinished;  // The sums between one tap and the next.
  bool is_first;
  bool is_last;
};

template <int kCount>
void add_tap(const Product& product, const Tap tap, Lookahead& lookahead) {
  constexpr int64_t kPitch = kPanelVectors * kLanes;
  const float* panels[kCount];
#pragma GCC unroll 8
  for (int j = 0; j < kCount; j += kPanelVectors) {
    panels[j] = tap.b + j / kPanelVectors * product.b_panel_stride;
    asm("" : "+r"(panels[j]));  // Keeps a register for each panel, so that its address needs no addition.
  }
  float* c = tap.c;
  float* unfinished = tap.unfinished;
  for (const int64_t row : product.row_offsets) {
    lookahead.step();
    Floats sums[kCount];
#pragma GCC unroll 8
    for (int j = 0; j < kCount; ++j) sums[j] = tap.is_first ? splat(0) : hn::LoadU(kFloats, unfinished + j * kLanes);
    const float* values = tap.a + row;
    asm("" : "+r"(values));
    for (uint64_t left = tap.masks[static_cast<uint64_t>(row) / SparseRoutines::kChannels]; left != 0;
         left &= left - 1) {
      const int64_t k = std::countr_zero(left);
      const Floats value = splat(values[k]);
#pragma GCC unroll 8
      for (int j = 0; j < kCount; ++j) {
        const float* b = panels[j - j % kPanelVectors] + k * kPitch + j % kPanelVectors * kLanes;
        sums[j] = hn::MulAdd(value, hn::LoadU(kFloats, b), sums[j]);
      }
    }
    if (tap.is_last) {
#pragma GCC unroll 8
      for (int j = 0; j < kCount; ++j)
        hn::StoreU(hn::LoadU(kFloats, c + j * kLanes) + sums[j], kFloats, c + j * kLanes);
      c += product.c_pitch;
    } else {
#pragma GCC unroll 8
      for (int j = 0; j < kCount; ++j) hn::StoreU(sums[j], kFloats, unfinished + j * kLanes);
    }
    unfinished += kCount * kLanes;
  }
}

template <int... kIndex>
constexpr auto tap_routines(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{add_tap<kIndex + 1>...};
}

void multiply(const Product& product, int64_t channels, const uint64_t* masks, float* room) {
  static constexpr auto kRoutines = tap_routines(std::make_integer_sequence<int, kTileVectors>());
  const int64_t vectors = ceil_div(product.columns, kLanes);
  const int64_t depth = std::ssize(product.depth_offsets);
  Lookahead lookahead(product.upcoming,
                      ceil_div(vectors, kTileVectors) * (depth / channels) * std::ssize(product.row_offsets));
  for (int64_t vector = 0; vector < vectors; vector += kTileVectors) {
    const float* b = as<float>(product.b) + vector / kPanelVectors * product.b_panel_stride;
    for (int64_t k = 0; k < depth; k += channels) {
      const int64_t offset = product.depth_offsets[k];
      kRoutines[std::min<int64_t>(kTileVectors, vectors - vector) - 1](
          product,
          {as<float>(product.a) + offset, masks + offset / SparseRoutines::kChannels, b + k * product.b_pitch,
           as<float>(product.c) + vector * kLanes, room, k == 0, k + channels == depth},
          lookahead);
    }
  }
}

}  // namespace

SparseRoutines sparse_routines() { return {mark, density, is_faster, are_finite, multiply}; }

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
