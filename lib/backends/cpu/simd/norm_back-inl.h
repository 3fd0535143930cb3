// The gradient of a layer norm, a row at a time: three sweeps over the row while the next one is fetched.
// Highway includes this once for each target.
#if defined(GRADC_CPU_SIMD_NORM_BACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADC_CPU_SIMD_NORM_BACK_INL_H
#undef GRADC_CPU_SIMD_NORM_BACK_INL_H
#else
#define GRADC_CPU_SIMD_NORM_BACK_INL_H
#endif

#include <algorithm>
#include <cmath>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/math-inl.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {

struct TwoTerms {
  Floats first;
  Floats second;

  HWY_INLINE TwoTerms operator+(const TwoTerms& other) const { return {first + other.first, second + other.second}; }
};

HWY_INLINE void prefetch_four_vectors(const float* values) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < 4 * kLanes; i += kCacheLine / 4) __builtin_prefetch(values + i);
}

// The means of the two terms that `terms(column)` gives. Sums are taken in blocks, so that long rows stay accurate.
template <class Terms>
HWY_INLINE std::array<float, 2> means_of(const Terms& terms, int64_t width, const float* upcoming) {
  constexpr int64_t kStep = 4 * kLanes;
  constexpr int64_t kBlock = 64 * kStep;
  TwoTerms total{splat(0), splat(0)};
  int64_t i = 0;
  while (i + kStep <= width) {
    TwoTerms block{splat(0), splat(0)};
    for (const int64_t end = std::min(i + kBlock, width); i + kStep <= end; i += kStep) {
      if (upcoming != nullptr) prefetch_four_vectors(upcoming + i);
      block = block + ((terms(i) + terms(i + kLanes)) + (terms(i + 2 * kLanes) + terms(i + 3 * kLanes)));
    }
    total = total + block;
  }
  for (; i < width; i += kLanes) {
    const auto is_inside = lane_numbers() < splat(static_cast<float>(width - i));
    const TwoTerms last = terms(i);
    total = total + TwoTerms{hn::IfThenElseZero(is_inside, last.first), hn::IfThenElseZero(is_inside, last.second)};
  }
  const auto count = static_cast<float>(width);
  return {hn::GetLane(hn::SumOfLanes(kFloats, total.first)) / count,
          hn::GetLane(hn::SumOfLanes(kFloats, total.second)) / count};
}

struct NormRow {
  const float* x;
  const float* dz;
  Floats centre;

  HWY_INLINE Floats centred(int64_t i) const { return hn::LoadU(kFloats, x + i) - centre; }
  HWY_INLINE Floats gradient(int64_t i) const { return hn::LoadU(kFloats, dz + i); }
};

struct PlainTerms : NormRow {
  HWY_INLINE TwoTerms operator()(int64_t i) const { return {hn::LoadU(kFloats, x + i), gradient(i)}; }
};

struct CentredTerms : NormRow {
  HWY_INLINE TwoTerms operator()(int64_t i) const { return {centred(i) * centred(i), gradient(i) * centred(i)}; }
};

struct NormGradient : NormRow {
  Floats slope;
  Floats offset;
  Floats inverse;

  HWY_INLINE Floats operator()(int64_t i) const { return (gradient(i) - (centred(i) * slope + offset)) * inverse; }
};

GRADC_READS_MARGINS inline void norm_back(const NormBackRows& rows) {
  // Short rows go a few at a time, so that each one's chain of sums and divisions overlaps the others'.
  constexpr int64_t kMostAtOnce = 8;
  const int64_t width = rows.width;
  const int64_t at_once = std::clamp<int64_t>(1024 / width, 1, kMostAtOnce);
  const int64_t ahead = at_once * width;
  for (int64_t first = 0; first < rows.count; first += at_once) {
    const int64_t count = std::min(at_once, rows.count - first);
    std::array<float, 2> plain[kMostAtOnce];
    float inverses[kMostAtOnce];
    float slopes[kMostAtOnce];
    for (int64_t r = 0, at = first * width; r < count; ++r, at += width) {
      plain[r] = means_of(PlainTerms{{rows.x + at, rows.dz + at, splat(0)}}, width, nullptr);
    }
    for (int64_t r = 0, at = first * width; r < count; ++r, at += width) {
      const auto centred =
          means_of(CentredTerms{{rows.x + at, rows.dz + at, splat(plain[r][0])}}, width, rows.x + at + ahead);
      inverses[r] = 1 / std::sqrt(centred[0] + rows.epsilon);
      slopes[r] = centred[1] * inverses[r] * inverses[r];
    }
    for (int64_t r = 0, at = first * width; r < count; ++r, at += width) {
      const NormGradient result{
          {rows.x + at, rows.dz + at, splat(plain[r][0])}, splat(slopes[r]), splat(plain[r][1]), splat(inverses[r])};
      float* dx = rows.dx + at;
      int64_t i = 0;
      for (; i + 4 * kLanes <= width; i += 4 * kLanes) {
        prefetch_four_vectors(result.dz + ahead + i);
#pragma GCC unroll 4
        for (int64_t j = 0; j < 4 * kLanes; j += kLanes) hn::StoreU(result(i + j), kFloats, dx + i + j);
      }
      for (; i + kLanes <= width; i += kLanes) hn::StoreU(result(i), kFloats, dx + i);
      if (i < width) store_first(result(i), width - i, dx + i);
    }
  }
}

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
