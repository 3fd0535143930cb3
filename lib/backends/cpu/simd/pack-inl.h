// Gathers an operand of a product into panels, by the widest moves that its layout allows.
// Highway includes this once for each target.
#if defined(GRADC_CPU_SIMD_PACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADC_CPU_SIMD_PACK_INL_H
#undef GRADC_CPU_SIMD_PACK_INL_H
#else
#define GRADC_CPU_SIMD_PACK_INL_H
#endif

#include <algorithm>
#include <type_traits>

#include "backends/cpu/simd/math-inl.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {

constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;

template <class Stored>
using Computed = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

template <class Tag, class Stored>
HWY_INLINE hn::Vec<Tag> load_widened(Tag tag, const Stored* source) {
  if constexpr (sizeof(Stored) != 2) {
    return hn::LoadU(tag, source);
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_SSE4
  } else if constexpr (std::is_same_v<Stored, hwy::float16_t>) {
    // Highway's own conversion knows no infinity or NaN.
    float values[HWY_LANES(float)];
    for (size_t i = 0; i < hn::Lanes(tag); ++i) values[i] = f16_to_float(reinterpret_cast<const uint16_t*>(source)[i]);
    return hn::LoadU(tag, values);
#endif
  } else {
    return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<Stored, Tag>(), source));
  }
}

// How many neighbours of `offsets[0]`, itself included, follow it in memory.
HWY_INLINE int64_t contiguous_count(const int64_t* offsets, int64_t count) {
  int64_t length = 1;
  while (length < count && offsets[length] == offsets[0] + length) ++length;
  return length;
}

template <class Stored>
class Packer {
  using T = Computed<Stored>;
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr Tag kTag{};
  static constexpr int64_t kWidth = HWY_LANES(T);
  static constexpr int64_t kBlock = 16 / sizeof(T);  // Shuffles stay within 128 bits.

  // The lanes of one vector. They lie in one run of memory up to `split`, and if `in_two_runs`, in another after it.
  struct Group {
    const int64_t* offsets;
    int64_t count;
    int64_t split;
    bool in_two_runs;
    T* target;
  };

 public:
  static void pack(const Packing& packing) {
    constexpr int64_t kGroups = 32;
    Group groups[kGroups];
    const int64_t lanes = std::ssize(packing.lane_offsets);
    T* panel = reinterpret_cast<T*>(packing.target);
    for (int64_t lane = 0, in_panel = 0; lane < lanes;) {
      int64_t used = 0;
      while (used < kGroups && lane < lanes) {
        const int64_t count = std::min({kWidth, packing.width - in_panel, lanes - lane});
        groups[used++] = group_of(&packing.lane_offsets[lane], count, panel + in_panel);
        lane += count;
        in_panel += count;
        if (in_panel == packing.width) {
          in_panel = 0;
          panel += packing.panel_stride;
        }
      }
      // A vector spills into the next row of its panel, which is harmless only if that row is written later.
      if (packing.width > kWidth && packing.width % kWidth != 0) {
        for (int64_t g = 0; g < used; ++g) copy_lanes(packing, groups[g]);
      } else {
        pack_groups(packing, groups, used);
      }
    }
  }

 private:
  static HWY_INLINE Group group_of(const int64_t* offsets, int64_t count, T* target) {
    const int64_t split = contiguous_count(offsets, count);
    return {offsets, count, split, split == count || contiguous_count(offsets + split, count - split) == count - split,
            target};
  }

  static void pack_groups(const Packing& packing, const Group* groups, int64_t count) {
    const int64_t depth = std::ssize(packing.depth_offsets);
    // A copy reads a few rows from end to end, and a transpose a few columns, so that both read memory in order.
    const int64_t rows_at_once = depth <= 16 ? depth : 8;
    for (int64_t first = 0; first < depth; first += rows_at_once) {
      for (int64_t g = 0; g < count; ++g) {
        if (groups[g].in_two_runs) copy_runs(packing, groups[g], first, std::min(first + rows_at_once, depth));
      }
    }
    const int64_t first_run = contiguous_count(packing.depth_offsets.data(), depth);
    for (int64_t g = 0; g < count; ++g) {
      if (!groups[g].in_two_runs) transpose(packing, groups[g], first_run);
    }
  }

  GRADC_READS_MARGINS static void copy_runs(const Packing& packing, const Group& group, int64_t first, int64_t end) {
    const Stored* source = reinterpret_cast<const Stored*>(packing.source) + group.offsets[0];
    const int64_t* depth_offsets = packing.depth_offsets.data();
    const int64_t width = packing.width;
    T* target = group.target;
    if (group.split == group.count) {
      // The next rows are too far away for the processor to fetch them unasked.
      const int64_t ahead = end < std::ssize(packing.depth_offsets) ? depth_offsets[end] - depth_offsets[first] : 0;
      for (int64_t k = first; k < end; ++k) {
        __builtin_prefetch(source + depth_offsets[k] + ahead);
        hn::StoreU(load_widened(kTag, source + depth_offsets[k]), kTag, target + k * width);
      }
      return;
    }
    const int64_t jump = group.offsets[group.split] - group.offsets[0] - group.split;
    const auto in_first_run = hn::FirstN(kTag, group.split);
    for (int64_t k = first; k < end; ++k) {
      const Stored* row = source + depth_offsets[k];
      hn::StoreU(hn::IfThenElse(in_first_run, load_widened(kTag, row), load_widened(kTag, row + jump)), kTag,
                 target + k * width);
    }
  }

  GRADC_READS_MARGINS static void copy_lanes(const Packing& packing, const Group& group) {
    const hn::CappedTag<T, 1> one;
    for (int64_t k = 0; k < std::ssize(packing.depth_offsets); ++k) {
      const Stored* row = reinterpret_cast<const Stored*>(packing.source) + packing.depth_offsets[k];
      T* target = group.target + k * packing.width;
      for (int64_t i = 0; i < group.count; ++i) hn::StoreU(load_widened(one, row + group.offsets[i]), one, target + i);
    }
  }

#if HWY_TARGET == HWY_SCALAR
  static void transpose(const Packing& /*packing*/, const Group& /*group*/, int64_t /*first_run*/) {
  }  // One lane is always one run.
#else
  // Block j of the result is from the lane `j * kBlock` of `offsets`.
  template <class Part>
  static HWY_INLINE hn::Vec<Part> load_blocks(Part part, const Stored* source, const int64_t* offsets) {
    if constexpr (hn::MaxLanes(Part()) == kBlock) {
      return load_widened(part, source + offsets[0]);
    } else {
      const hn::Half<Part> half;
      return hn::Combine(part, load_blocks(half, source, offsets + hn::MaxLanes(half)),
                         load_blocks(half, source, offsets));
    }
  }

  GRADC_READS_MARGINS static void transpose(const Packing& packing, const Group& group, int64_t first_run) {
    int64_t offsets[kWidth];
    for (int64_t i = 0; i < kWidth; ++i) offsets[i] = group.offsets[std::min(i, group.count - 1)];
    const int64_t* depth_offsets = packing.depth_offsets.data();
    const int64_t depth = std::ssize(packing.depth_offsets);
    const int64_t width = packing.width;
    for (int64_t k = 0; k < depth;) {
      const int64_t rows = k == 0 ? first_run : contiguous_count(depth_offsets + k, depth - k);
      const Stored* source = reinterpret_cast<const Stored*>(packing.source) + depth_offsets[k];
      T* target = group.target + k * width;
      int64_t row = 0;
      for (; row + kBlock <= rows; row += kBlock)
        transpose_block(source + row, offsets, target + row * width, width, kBlock);
      if (row < rows) transpose_block(source + row, offsets, target + row * width, width, rows - row);
      k += rows;
    }
  }

  static HWY_INLINE void transpose_block(const Stored* source, const int64_t* offsets, T* target, int64_t width,
                                         int64_t rows) {
    const Vector a = load_blocks(kTag, source, offsets);
    const Vector b = load_blocks(kTag, source, offsets + 1);
    if constexpr (kBlock == 2) {
      hn::StoreU(hn::InterleaveLower(kTag, a, b), kTag, target);
      if (rows > 1) hn::StoreU(hn::InterleaveUpper(kTag, a, b), kTag, target + width);
    } else {
      const Vector c = load_blocks(kTag, source, offsets + 2);
      const Vector d = load_blocks(kTag, source, offsets + 3);
      const Vector ac_low = hn::InterleaveLower(kTag, a, c);
      const Vector bd_low = hn::InterleaveLower(kTag, b, d);
      const Vector ac_high = hn::InterleaveUpper(kTag, a, c);
      const Vector bd_high = hn::InterleaveUpper(kTag, b, d);
      hn::StoreU(hn::InterleaveLower(kTag, ac_low, bd_low), kTag, target);
      if (rows > 1) hn::StoreU(hn::InterleaveUpper(kTag, ac_low, bd_low), kTag, target + width);
      if (rows > 2) hn::StoreU(hn::InterleaveLower(kTag, ac_high, bd_high), kTag, target + 2 * width);
      if (rows > 3) hn::StoreU(hn::InterleaveUpper(kTag, ac_high, bd_high), kTag, target + 3 * width);
    }
  }
#endif
};

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
