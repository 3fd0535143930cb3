// A causal kernel skips some blocks of the future and multiplies the rest by zero, so a NaN there may or may not show.
// The bounds take the same products with zero, and one that is NaN allows anything.
#include "numerics/estimate.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "backends/reference/attention.h"
#include "numerics/compare.h"

namespace gradc::numerics {
namespace {

using reference::Array;
using reference::LogSumExp;
using reference::Query;
using reference::Score;

// For the exponential, the scale and the normalisation.
constexpr double kWeightUlps = 16;
// A kernel may drop weights below this, to keep its products clear of subnormals.
constexpr double kNegligibleWeight = 0x1p-56;

struct Bounded {
  double value = 0;
  double bound = 0;
};

// The absolute values of a kernel's operands, and the rounding that follows from them.
struct OperandSizes {
  using enum prim::Attention::Operand;
  OperandSizes(const prim::Attention& how, const std::vector<Array>& args)
      : scale(how.scale), q(magnitudes({args[kQ]})), k(magnitudes({args[kK]})), v(magnitudes({args[kV]})) {}

  // Of a dot product that came to `total`, given the sizes of its two sides.
  Bounded dot(const Query& query, double total, const Array& own, const Array& other, int64_t j) const {
    return {total, single.of_sum(own.shape()[3], query.dot(own, other, j), total)};
  }

  // A low mask absorbs a product's error along with the product, so it is the ends of the interval that are rounded.
  double score_bound(const Query& query, int64_t key) const {
    const Score& score = query.scores[key];
    if (!score.is_kept || !std::isfinite(score.product)) return 0;
    const double magnitude = query.dot(q, k, key);
    if (magnitude * std::max(std::abs(scale), 1.0) > single.largest) return kUnbounded;
    const double scaled = scale * score.product;
    const double error =
        std::abs(scale) * single.of_sum(q.shape()[3], magnitude, score.product) + 2 * single.epsilon * std::abs(scaled);
    return std::max(real_distance(score.from(scaled - error), score.value),
                    real_distance(score.from(scaled + error), score.value));
  }

  Bounded weight(const Query& query, int64_t key, const LogSumExp& log_sum_exp) const {
    const double exponent = log_sum_exp.log_weight(query.scores[key]);
    const double value = std::exp(exponent);
    const double of_score = score_bound(query, key);
    if (of_score == kUnbounded) return {value, kUnbounded};
    if (!std::isfinite(exponent)) return {value, 0};
    const double ulps = kWeightUlps + 4 * (std::abs(exponent) + std::abs(log_sum_exp.remainder));
    return {value, std::exp(exponent + of_score + ulps * single.epsilon) - value + std::min(value, kNegligibleWeight)};
  }

  // The relative error of a sum over `terms` products, one side of which is first rounded to `operands`.
  double summed(int64_t terms, DType operands) const {
    return single.of_sum(terms, 1, 1) + precision_of(operands).epsilon;
  }

  Precision single = precision_of(DType::F32);
  double scale;
  Array q;
  Array k;
  Array v;
};

// The remainder moves with the whole, and against each step that the rounded part takes.
double remainder_bound(const LogSumExp& log_sum_exp, double of_whole) {
  const auto step = [&](double error) {
    const Scalar moved = Scalar::of_real(log_sum_exp.rounded + (log_sum_exp.remainder + error));
    return real_distance(moved.cast_to(DType::F32).real, log_sum_exp.rounded);
  };
  return of_whole + std::max(step(-of_whole), step(of_whole));
}

}  // namespace

Array attention_bound(const prim::Attention& how, const std::vector<Array>& args, const Array& result) {
  using enum prim::Attention::Operand;
  const OperandSizes sizes(how, args);
  const Array result_sizes = magnitudes({result});
  const Array& totals = result.further_results[0];
  Array bound(DType::F64, result.shape());
  const Array total_bound(DType::F64, totals.shape());
  const double relative = sizes.summed(args[kV].shape()[1], args[kV].dtype());
  const double tiny = precision_of(args[kV].dtype()).tiny;
  for_each_query(how, args[kQ], args[kK], std::span(args).subspan(kMask), [&](const Query& query) {
    const LogSumExp log_sum_exp = LogSumExp::of_row(totals, query.number);
    if (std::isnan(log_sum_exp.remainder)) {
      // The row must be NaN, and the remainder alone makes its gradients so.
      total_bound[2 * query.number].real = kUnbounded;
      return;
    }
    double of_total = 0;
    for (int64_t key = 0; key < std::ssize(query.scores); ++key) {
      const Bounded weight = sizes.weight(query, key, log_sum_exp);
      const double of_weight = weight.bound + weight.value * relative + (query.scores[key].is_future ? 0 : tiny);
      query.add(bound, query.position, of_weight, sizes.v, key);
      of_total += of_weight;
    }
    query.add(bound, query.position, of_total, result_sizes, query.position);
    total_bound[2 * query.number].real = of_total;
    total_bound[2 * query.number + 1].real = remainder_bound(log_sum_exp, of_total);
  });
  bound.further_results = {total_bound};
  return bound;
}

Array attention_back_bound(const prim::Attention& how, const std::vector<Array>& args) {
  using enum prim::AttentionBack::Operand;
  const Array& q = args[kQ];
  const Array& k = args[kK];
  const Array& v = args[kV];
  const Array& gradient = args[kGradient];
  const OperandSizes sizes(how, args);
  const double scale = std::abs(how.scale);
  const Array output_sizes = magnitudes({args[kOutput]});
  const Array gradient_sizes = magnitudes({gradient});
  Array dq(DType::F64, q.shape());
  const Array dk(DType::F64, k.shape());
  const Array dv(DType::F64, v.shape());
  const double relative = sizes.summed(std::max(q.shape()[1], k.shape()[1]), q.dtype());
  const double tiny = precision_of(q.dtype()).tiny;
  for_each_query(how, q, k, std::span(args).subspan(kMask), [&](const Query& query) {
    const int64_t i = query.position;
    const LogSumExp log_sum_exp = LogSumExp::of_row(args[kLogSumExp], query.number);
    const Bounded mean = sizes.dot(query, query.dot(gradient, args[kOutput], i), gradient_sizes, output_sizes, i);
    for (int64_t key = 0; key < std::ssize(query.scores); ++key) {
      if (query.scores[key].is_future) {
        const double of_weight = 0 * log_sum_exp.remainder;
        const double of_slope = of_weight * (query.dot(gradient, v, key) - mean.value);
        query.add(dq, i, of_slope, sizes.k, key);
        query.add(dk, key, of_slope, sizes.q, i);
        query.add(dv, key, of_weight, gradient_sizes, i);
        continue;
      }
      const Bounded weight = sizes.weight(query, key, log_sum_exp);
      const Bounded own = sizes.dot(query, query.dot(gradient, v, key), gradient_sizes, sizes.v, key);
      const double of_weight = weight.bound + weight.value * relative + tiny;
      const double of_slope =
          scale * (of_weight * std::abs(own.value - mean.value) + weight.value * (own.bound + mean.bound)) +
          tiny * std::max(scale, 1.0);
      query.add(dv, key, of_weight, gradient_sizes, i);
      if (!query.scores[key].is_kept) continue;
      query.add(dq, i, of_slope, sizes.k, key);
      query.add(dk, key, of_slope, sizes.q, i);
    }
  });
  dq.further_results = {dk, dv};
  return dq;
}

}  // namespace gradc::numerics
