// Moves a few neighbouring values of each of several lines to or from vectors that have a lane for each line.
// Highway includes this once for each target.
#if defined(GRADC_CPU_SIMD_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADC_CPU_SIMD_TRANSPOSE_INL_H
#undef GRADC_CPU_SIMD_TRANSPOSE_INL_H
#else
#define GRADC_CPU_SIMD_TRANSPOSE_INL_H
#endif

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {

// The values of a line that move at once. Shuffles are cheap only within 128 bits.
template <class T>
constexpr int kBlockLanes = 16 / sizeof(T);

#if HWY_TARGET == HWY_SCALAR

template <class T, class Vector>
HWY_INLINE void load_transposed(const T* data, const int64_t* starts, Vector* v) {
  for (int i = 0; i < kBlockLanes<T>; ++i) v[i].raw = data[starts[0] + i];
}

template <class T, class Vector>
HWY_INLINE void store_transposed(Vector* v, T* data, const int64_t* starts) {
  for (int i = 0; i < kBlockLanes<T>; ++i) data[starts[0] + i] = v[i].raw;
}

#else

// Each block of 128 bits belongs to the line of its first lane.
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> load_line_blocks(Tag tag, const T* data, const int64_t* starts) {
  if constexpr (hn::MaxLanes(Tag()) == kBlockLanes<T>) {
    return hn::LoadU(tag, data + starts[0]);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_line_blocks(half, data, starts + hn::MaxLanes(half)),
                       load_line_blocks(half, data, starts));
  }
}

template <class Tag, class T>
HWY_INLINE void store_line_blocks(hn::Vec<Tag> blocks, Tag tag, T* data, const int64_t* starts) {
  if constexpr (hn::MaxLanes(Tag()) == kBlockLanes<T>) {
    hn::StoreU(blocks, tag, data + starts[0]);
  } else {
    const hn::Half<Tag> half;
    store_line_blocks(hn::LowerHalf(half, blocks), half, data, starts);
    store_line_blocks(hn::UpperHalf(half, blocks), half, data, starts + hn::MaxLanes(half));
  }
}

template <class T, class Vector>
HWY_INLINE void transpose_blocks(Vector* v) {
  const hn::ScalableTag<T> tag;
  if constexpr (kBlockLanes<T> == 2) {
    const Vector low = hn::InterleaveLower(tag, v[0], v[1]);
    v[1] = hn::InterleaveUpper(tag, v[0], v[1]);
    v[0] = low;
  } else {
    const Vector even_low = hn::InterleaveLower(tag, v[0], v[2]);
    const Vector even_high = hn::InterleaveUpper(tag, v[0], v[2]);
    const Vector odd_low = hn::InterleaveLower(tag, v[1], v[3]);
    const Vector odd_high = hn::InterleaveUpper(tag, v[1], v[3]);
    v[0] = hn::InterleaveLower(tag, even_low, odd_low);
    v[1] = hn::InterleaveUpper(tag, even_low, odd_low);
    v[2] = hn::InterleaveLower(tag, even_high, odd_high);
    v[3] = hn::InterleaveUpper(tag, even_high, odd_high);
  }
}

// Lane `line` of v[i] is data[starts[line] + i].
template <class T, class Vector>
HWY_INLINE void load_transposed(const T* data, const int64_t* starts, Vector* v) {
#pragma GCC unroll 4
  for (int i = 0; i < kBlockLanes<T>; ++i) v[i] = load_line_blocks(hn::ScalableTag<T>(), data, starts + i);
  transpose_blocks<T>(v);
}

template <class T, class Vector>
HWY_INLINE void store_transposed(Vector* v, T* data, const int64_t* starts) {
  transpose_blocks<T>(v);
#pragma GCC unroll 4
  for (int i = 0; i < kBlockLanes<T>; ++i) store_line_blocks(v[i], hn::ScalableTag<T>(), data, starts + i);
}

#endif

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
