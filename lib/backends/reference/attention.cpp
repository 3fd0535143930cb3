#include "backends/reference/attention.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/product.h"
#include "support/threads.h"

namespace gradc::reference {

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

LogSumExp log_sum_exp_of(const std::vector<Score>& scores, AttentionSoftmax kind) {
  double peak = -kInfinity;
  for (const Score& score : scores) peak = std::max(peak, score.value);
  double total = 0;
  for (const Score& score : scores) total += std::exp(score.value - (peak == -kInfinity ? 0 : peak));
  if (total == 0 ? kind != AttentionSoftmax::Plain : std::isnan(total) && kind == AttentionSoftmax::Guarded) {
    return {kInfinity, 0};
  }
  // An unmasked score may be beyond f32.
  const double whole = peak + std::log(total);
  const double rounded = std::abs(whole) > std::numeric_limits<float>::max() ? whole : static_cast<float>(whole);
  return {rounded, (peak - rounded) + std::log(total)};
}

}  // namespace

double Score::from(double scaled) const {
  return mask ? Scalar::of_real((is_kept ? scaled : 0) + *mask).cast_to(DType::F32).real : scaled;
}

double LogSumExp::log_weight(const Score& score) const {
  return has_zero_weights() ? -kInfinity : (score.value - rounded) - remainder;
}

Number* Query::row(const Array& x, int64_t index) const {
  return &x[((batch * x.shape()[1] + index) * x.shape()[2] + head) * x.shape()[3]];
}

double Query::dot(const Array& own, const Array& other, int64_t j) const {
  return reference::dot(row(own, position), row(other, j), own.shape()[3]);
}

void Query::add(const Array& to, int64_t i, double factor, const Array& from, int64_t j) const {
  add_scaled(row(to, i), factor, row(from, j), to.shape()[3]);
}

void for_each_query(const prim::Attention& how, const Array& q, const Array& k, std::span<const Array> masks,
                    const std::function<void(const Query&)>& visit) {
  const int64_t queries = q.shape()[1];
  const int64_t heads = q.shape()[2];
  const int64_t keys = k.shape()[1];
  for_ranges(q.shape()[0] * heads, queries * keys * q.shape()[3], [&](int64_t first, int64_t end) {
    Query query;
    for (query.number = first * queries; query.number < end * queries; ++query.number) {
      query.batch = query.number / queries / heads;
      query.head = query.number / queries % heads;
      query.position = query.number % queries;
      const int64_t length = how.is_bounded ? masks[0][query.number / queries].integer : keys;
      const int64_t own_end = query.position + 1 + (how.is_bounded ? std::max<int64_t>(length - queries, 0) : 0);
      const int64_t end_seen = how.causal ? std::min(own_end, length) : length;
      query.scores.assign(length, {.is_kept = false, .is_future = true, .value = -kInfinity});
      for (int64_t j = how.window > 0 ? std::max<int64_t>(own_end - how.window, 0) : 0; j < end_seen; ++j) {
        Score& score = query.scores[j] = {};
        score.product = query.dot(q, k, j);
        if (!masks.empty() && !how.is_bounded) score.mask = masks[0][query.number * keys + j].real;
        if (masks.size() > 1) score.is_kept = masks[1][query.number * keys + j].integer != 0;
        score.value = score.from(how.scale * score.product);
      }
      visit(query);
    }
  });
}

Array attention(const prim::Attention& how, const std::vector<Array>& args) {
  using enum prim::Attention::Operand;
  const Shape& q = args[kQ].shape();
  Array output(args[kQ].dtype(), {q[0], q[1], q[2], args[kV].shape()[3]});
  const Array totals(DType::F32, {q[0], q[2], q[1], 2});
  for_each_query(how, args[kQ], args[kK], std::span(args).subspan(kMask), [&](const Query& query) {
    const LogSumExp log_sum_exp = log_sum_exp_of(query.scores, how.softmax);
    totals[2 * query.number].real = log_sum_exp.rounded;
    totals[2 * query.number + 1].real = log_sum_exp.remainder;
    for (int64_t j = 0; j < std::ssize(query.scores); ++j) {
      query.add(output, query.position, std::exp(log_sum_exp.log_weight(query.scores[j])), args[kV], j);
    }
  });
  output.further_results = {totals};
  return output;
}

Array attention_back(const prim::Attention& how, const std::vector<Array>& args) {
  using enum prim::AttentionBack::Operand;
  const Array& q = args[kQ];
  const Array& k = args[kK];
  const Array& v = args[kV];
  const Array& gradient = args[kGradient];
  Array dq(DType::F32, q.shape());
  const Array dk(DType::F32, k.shape());
  const Array dv(DType::F32, v.shape());
  for_each_query(how, q, k, std::span(args).subspan(kMask), [&](const Query& query) {
    const int64_t i = query.position;
    const LogSumExp log_sum_exp = LogSumExp::of_row(args[kLogSumExp], query.number);
    const double expected = query.dot(gradient, args[kOutput], i);
    for (int64_t j = 0; j < std::ssize(query.scores); ++j) {
      const double weight = std::exp(log_sum_exp.log_weight(query.scores[j]));
      const double slope = query.scores[j].is_kept ? how.scale * weight * (query.dot(gradient, v, j) - expected) : 0;
      query.add(dq, i, slope, k, j);
      query.add(dk, j, slope, q, i);
      query.add(dv, j, weight, gradient, i);
    }
  });
  dq.further_results = {dk, dv};
  return dq;
}

}  // namespace gradc::reference
