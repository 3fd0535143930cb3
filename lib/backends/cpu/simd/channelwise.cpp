// The sums of a depthwise convolution. Where windows overlap, a pixel is loaded once for all of those in a strip.
#include <array>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/channelwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMostWindows = 8;  // Their sums cover the latency of two multiply-add units.
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

// Takes kTaps neighbouring taps at a time. With one, the stride may be any.
template <int kTaps, int kStride, int kWindows>
GRADC_READS_MARGINS void sum_strip(const WindowRow& row, int64_t first) {
  const int64_t step = kTaps == 1 ? row.stride : 1;
  const int64_t sums_pitch = row.sums_pitch;
  const float* const* const window = row.pixels + first * row.stride;
  for (int64_t channel = 0; channel < row.channels; channel += kLanes) {
    const float* weights =
        row.weights + channel / kPanelWidth * kPanelWidth * std::ssize(row.taps) + channel % kPanelWidth;
    Floats sums[kWindows];
#pragma GCC unroll 8
    for (int i = 0; i < kWindows; ++i) sums[i] = splat(0);
    for (size_t tap = 0; tap < row.taps.size(); tap += kTaps, weights += kTaps * kPanelWidth) {
      const float* const* pixels = window + row.taps[tap];
      Floats factors[kTaps];
#pragma GCC unroll 8
      for (int t = 0; t < kTaps; ++t) factors[t] = hn::LoadU(kFloats, weights + t * kPanelWidth);
#pragma GCC unroll 32
      for (int x = 0; x < (kWindows - 1) * kStride + kTaps; ++x) {
        const Floats pixel = hn::LoadU(kFloats, pixels[x * step] + channel);
#pragma GCC unroll 8
        for (int i = 0; i < kWindows; ++i) {
          if (const int t = x - i * kStride; t >= 0 && t < kTaps) sums[i] = hn::MulAdd(pixel, factors[t], sums[i]);
        }
      }
    }
    float* results = row.sums + first * sums_pitch + channel;
#pragma GCC unroll 8
    for (int i = 0; i < kWindows; ++i) hn::StoreU(sums[i], kFloats, results + i * sums_pitch);
  }
}

template <int kTaps, int kStride, int... kIndex>
constexpr auto strip_table(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{sum_strip<kTaps, kStride, kIndex + 1>...};
}

template <int kTaps, int kStride>
void sum_in_strips(const WindowRow& row) {
  static constexpr auto kStrips = strip_table<kTaps, kStride>(std::make_integer_sequence<int, kMostWindows>());
  for (int64_t first = 0; first < row.count;) {
    // The last two strips split what is left evenly, since a short one would wait on latency.
    const int64_t left = row.count - first;
    const int64_t windows = left <= kMostWindows ? left : std::min<int64_t>(kMostWindows, (left + 1) / 2);
    kStrips[windows - 1](row, first);
    first += windows;
  }
}

}  // namespace

void sum_windows(const WindowRow& row) {
  const auto is = [&](int64_t taps, int64_t stride) { return row.neighbouring_taps == taps && row.stride == stride; };
  if (is(3, 1)) return sum_in_strips<3, 1>(row);
  if (is(3, 2)) return sum_in_strips<3, 2>(row);
  if (is(5, 1)) return sum_in_strips<5, 1>(row);
  if (is(5, 2)) return sum_in_strips<5, 2>(row);
  if (is(7, 1)) return sum_in_strips<7, 1>(row);
  sum_in_strips<1, 1>(row);
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
