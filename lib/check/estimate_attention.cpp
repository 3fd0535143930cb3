#include "check/estimate_attention.h"

#include <cmath>

#include "check/estimate.h"
#include "reference/attention.h"

namespace gradc {
namespace {

using reference::Array;
using reference::Query;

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
  OperandSizes(const prim::Attention& how, const std::vector<Array>& args)
      : scale(std::abs(how.scale)), q(magnitudes({args[0]})), k(magnitudes({args[1]})), v(magnitudes({args[2]})) {}

  // Of a dot product that came to `total`, given the sizes of its two sides.
  Bounded dot(const Query& query, double total, const Array& own, const Array& other, int64_t j) const {
    return {total, single.of_sum(own.shape()[3], query.dot(own, other, j), total)};
  }

  Bounded weight(const Query& query, int64_t key, double log_sum_exp) const {
    const double score = query.scores[key];
    const double value = std::exp(score - log_sum_exp);
    if (value == 0) return {};
    const double ulps = kWeightUlps + 4 * (std::abs(score) + std::abs(log_sum_exp));
    const double relative =
        std::expm1(scale * dot(query, query.products[key], q, k, key).bound + ulps * single.epsilon);
    return {value, value * relative + std::min(value, kNegligibleWeight)};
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

}  // namespace

Array attention_bound(const prim::Attention& how, const std::vector<Array>& args, const Array& result) {
  const OperandSizes sizes(how, args);
  const Array result_sizes = magnitudes({result});
  const Array& log_sum_exp = result.further_results[0];
  Array bound(DType::F64, result.shape());
  const Array total_bound(DType::F64, log_sum_exp.shape());
  const double relative = sizes.summed(args[2].shape()[1], args[2].dtype());
  const double tiny = precision_of(args[2].dtype()).tiny;
  for_each_query(how, args[0], args[1], args.size() > 3 ? &args[3] : nullptr, [&](const Query& query) {
    double of_total = 0;
    for (int64_t key = 0; key < std::ssize(query.scores); ++key) {
      const Bounded weight = sizes.weight(query, key, log_sum_exp[query.number].real);
      const double of_weight = weight.bound + weight.value * relative;
      query.add(bound, query.position, of_weight + tiny, sizes.v, key);
      of_total += of_weight;
    }
    query.add(bound, query.position, of_total, result_sizes, query.position);
    total_bound[query.number].real = of_total;
  });
  bound.further_results = {total_bound};
  return bound;
}

Array attention_back_bound(const prim::Attention& how, const std::vector<Array>& args) {
  const Array& q = args[0];
  const Array& k = args[1];
  const Array& v = args[2];
  const Array& gradient = args[4];
  const OperandSizes sizes(how, args);
  const Array output_sizes = magnitudes({args[3]});
  const Array gradient_sizes = magnitudes({gradient});
  Array dq(DType::F64, q.shape());
  const Array dk(DType::F64, k.shape());
  const Array dv(DType::F64, v.shape());
  const double relative = sizes.summed(std::max(q.shape()[1], k.shape()[1]), q.dtype());
  const double tiny = precision_of(q.dtype()).tiny;
  for_each_query(how, q, k, args.size() > 6 ? &args[6] : nullptr, [&](const Query& query) {
    const int64_t i = query.position;
    const Bounded mean = sizes.dot(query, query.dot(gradient, args[3], i), gradient_sizes, output_sizes, i);
    for (int64_t key = 0; key < std::ssize(query.scores); ++key) {
      const Bounded weight = sizes.weight(query, key, args[5][query.number].real);
      const Bounded own = sizes.dot(query, query.dot(gradient, v, key), gradient_sizes, sizes.v, key);
      const double of_weight = weight.bound + weight.value * relative + tiny;
      const double of_slope =
          sizes.scale * (of_weight * std::abs(own.value - mean.value) + weight.value * (own.bound + mean.bound)) +
          tiny * std::max(sizes.scale, 1.0);
      query.add(dq, i, of_slope, sizes.k, key);
      query.add(dk, key, of_slope, sizes.q, i);
      query.add(dv, key, of_weight, gradient_sizes, i);
    }
  });
  dq.further_results = {dk, dv};
  return dq;
}

}  // namespace gradc
