// The softmax inside attention, on one block of scores at a time.
#include "backends/cpu/memory.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/softmax.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradc::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats if_kept(const Scores& scores, int64_t at, Floats x) {
  if (scores.keep == nullptr) return x;
  return hn::IfThenZeroElse(hn::RebindMask(kFloats, hn::LoadU(kInts, scores.keep + at) == hn::Zero(kInts)), x);
}

// The scaled and masked scores of one key, for the vector of queries that starts at `query`.
HWY_INLINE Floats masked_scores(const Scores& scores, int64_t key, int64_t query) {
  const int64_t at = key * scores.pitch + query;
  Floats x = hn::LoadU(kFloats, scores.values + at) * splat(scores.scale);
  if (scores.mask != nullptr) x = if_kept(scores, at, x) + hn::LoadU(kFloats, scores.mask + at);
  if (scores.is_guarded)
    x = hn::IfThenElse(x < splat(kInfinity), hn::Min(x, splat(kHighestGuardedScore)), splat(kInvalidScore));
  const int64_t hidden = key - query - scores.diagonal;
  if (hidden > 0) x = hn::IfThenElse(lane_numbers() < splat(static_cast<float>(hidden)), splat(-kInfinity), x);
  if (const int64_t first_past = hidden + scores.window; scores.window > 0 && first_past < kLanes)
    x = hn::IfThenElse(lane_numbers() < splat(static_cast<float>(first_past)), x, splat(-kInfinity));
  return x;
}

// With `kMasks`, it first scales and masks the scores in place.
template <bool kMasks>
HWY_INLINE Floats column_peaks(const Scores& scores, int64_t query) {
  Floats peak = splat(-kInfinity);
  Floats other_peak = peak;  // Two chains hide the latency of max.
#pragma GCC unroll 4
  for (int64_t key = 0; key < scores.keys; ++key) {
    float* at = scores.values + key * scores.pitch + query;
    const Floats x = kMasks ? masked_scores(scores, key, query) : hn::LoadU(kFloats, at);
    if (kMasks) hn::StoreU(x, kFloats, at);
    const Floats higher = at_least(other_peak, x);
    other_peak = peak;
    peak = higher;
  }
  return at_least(peak, other_peak);
}

void scale_columns(float* values, int64_t rows, int64_t width, const float* factors) {
  for (int64_t column = 0; column < width; column += kLanes) {
    const Floats factor = hn::LoadU(kFloats, factors + column);
    for (int64_t at = column; at < rows * width; at += width)
      hn::StoreU(hn::LoadU(kFloats, values + at) * factor, kFloats, values + at);
  }
}

void dot_columns(const float* a, const float* b, int64_t rows, int64_t width, float* sums) {
  for (int64_t column = 0; column < width; column += kLanes) {
    Floats sum = splat(0);
    for (int64_t at = column; at < rows * width; at += width)
      sum = hn::MulAdd(hn::LoadU(kFloats, a + at), hn::LoadU(kFloats, b + at), sum);
    hn::StoreU(sum, kFloats, sums + column);
  }
}

void forward(const Scores& block, float* peaks, float* totals, float* weighted, int64_t rows) {
  const Scores scores = block;  // A copy that no store can alias.
  for (int64_t query = 0; query < scores.queries; query += kLanes) {
    float* values = scores.values + query;
    const Floats old_peak = hn::LoadU(kFloats, peaks + query);
    // Where nothing is masked, the scale can wait for the second pass, and the first need store nothing.
    const bool sees_all = scores.keys - 1 - query <= scores.diagonal &&
                          (scores.window == 0 || query + kLanes + scores.diagonal <= scores.window);
    const bool is_plain = scores.mask == nullptr && !scores.is_guarded && sees_all && scores.scale > 0;
    const Floats scale = splat(is_plain ? scores.scale : 1);
    const Floats peak =
        at_least(old_peak, scale * (is_plain ? column_peaks<false>(scores, query) : column_peaks<true>(scores, query)));
    hn::StoreU(peak, kFloats, peaks + query);

    const Floats shift = hn::IfThenZeroElse(peak == splat(-kInfinity), peak);
    Floats total = splat(0);
#pragma GCC unroll 4
    for (int64_t key = 0; key < scores.keys; ++key) {
      const Floats weight = exp_weight(hn::LoadU(kFloats, values + key * scores.pitch) * scale - shift);
      hn::StoreU(weight, kFloats, values + key * scores.pitch);
      total = total + weight;
    }
    const Floats decay = exp_weight(old_peak - shift);
    hn::StoreU(hn::MulAdd(hn::LoadU(kFloats, totals + query), decay, total), kFloats, totals + query);
    for (int64_t row = 0; row < rows; ++row) {
      float* at = weighted + row * scores.pitch + query;
      hn::StoreU(hn::LoadU(kFloats, at) * decay, kFloats, at);
    }
  }
}

void backward(const Scores& block, const float* log_sum_exp, const float* remainders, const float* deltas,
              float* gradients) {
  const Scores scores = block;
  for (int64_t query = 0; query < scores.queries; query += kLanes) {
    const Floats shift = hn::LoadU(kFloats, log_sum_exp + query);
    const Floats remainder = hn::LoadU(kFloats, remainders + query);
    const Floats delta = hn::LoadU(kFloats, deltas + query);
    for (int64_t key = 0; key < scores.keys; ++key) {
      const int64_t at = key * scores.pitch + query;
      const Floats probability = exp_weight(masked_scores(scores, key, query) - shift - remainder);
      hn::StoreU(probability, kFloats, scores.values + at);
      const Floats slope = probability * ((hn::LoadU(kFloats, gradients + at) - delta) * splat(scores.scale));
      hn::StoreU(if_kept(scores, at, slope), kFloats, gradients + at);
    }
  }
}

// Lane i of the result is the sum of the lanes of vector i.
template <int kCount = kLanes>
HWY_INLINE Floats sums_of_lanes(const Floats* vectors) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kCount > 1) {
    const Floats low = sums_of_lanes<kCount / 2>(vectors);
    const Floats high = sums_of_lanes<kCount / 2>(vectors + kCount / 2);
    return hn::ConcatEven(kFloats, high, low) + hn::ConcatOdd(kFloats, high, low);
  }
#endif
  return vectors[0];
}

template <class Stored, int kRows>
GRADC_READS_MARGINS void score_rows(const KeyScoring& given, int64_t first_row) {
  const KeyScoring work = given;  // A copy that no store can alias.
  const float* queries = work.queries + first_row * work.query_pitch;
  const int64_t whole = work.depth / kLanes * kLanes;
  const auto is_left = hn::FirstN(kFloats, work.depth - whole);
  Floats products[kRows][kLanes];
  for (int64_t first = 0; first < work.count; first += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const int64_t index = std::min(first + lane, work.count - 1);
      const Stored* key = as<Stored>(work.keys) + index * work.key_pitch;
      Floats sums[kRows];
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        sums[row] = splat(0);
        if (whole == work.depth) continue;
        const Floats last =
            load_widened(kFloats, key + whole) * hn::LoadU(kFloats, queries + row * work.query_pitch + whole);
        sums[row] = hn::IfThenElseZero(is_left, last);
      }
#pragma GCC unroll 2
      for (int64_t i = 0; i < whole; i += kLanes) {
        const Floats elements = load_widened(kFloats, key + i);
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row)
          sums[row] = hn::MulAdd(elements, hn::LoadU(kFloats, queries + row * work.query_pitch + i), sums[row]);
      }
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) products[row][lane] = sums[row];
    }
    for (int row = 0; row < kRows; ++row)
      hn::StoreU(sums_of_lanes(products[row]), kFloats, work.scores + (first_row + row) * work.score_pitch + first);
  }
}

template <class Stored>
void score_keys_as(const KeyScoring& work) {
  static constexpr std::array kTiles = {score_rows<Stored, 1>, score_rows<Stored, 2>, score_rows<Stored, 3>,
                                        score_rows<Stored, 4>};
  for (int64_t row = 0; row < work.rows; row += std::ssize(kTiles))
    kTiles[std::min<int64_t>(std::ssize(kTiles), work.rows - row) - 1](work, row);
}

void score_keys(DType dtype, const KeyScoring& work) {
  if (dtype == DType::F16) return score_keys_as<hwy::float16_t>(work);
  dtype == DType::BF16 ? score_keys_as<hwy::bfloat16_t>(work) : score_keys_as<float>(work);
}

RowWeights weigh_row(float* scores, int64_t count, int64_t first, int64_t end, float scale) {
  Floats peaks = splat(-kInfinity);
  for (int64_t key = 0; key < count; key += kLanes) {
    const auto is_seen = hn::And(lane_numbers() >= splat(static_cast<float>(first - key)),
                                 lane_numbers() < splat(static_cast<float>(end - key)));
    const Floats x = hn::IfThenElse(is_seen, hn::LoadU(kFloats, scores + key) * splat(scale), splat(-kInfinity));
    hn::StoreU(x, kFloats, scores + key);
    peaks = hn::IfThenElse(x > peaks, x, peaks);
  }
  const float peak = hn::GetLane(hn::MaxOfLanes(kFloats, peaks));
  const Floats shift = splat(peak == -kInfinity ? 0 : peak);
  Floats totals = splat(0);
  for (int64_t key = 0; key < count; key += kLanes) {
    const Floats weight = exp_weight(hn::LoadU(kFloats, scores + key) - shift);
    hn::StoreU(weight, kFloats, scores + key);
    totals = totals + weight;
  }
  return {peak, hn::GetLane(hn::SumOfLanes(kFloats, totals))};
}

}  // namespace

SoftmaxRoutines softmax_routines() { return {forward, backward, scale_columns, dot_columns, score_keys, weigh_row}; }

}  // namespace gradc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
