#include "reference/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/parallel.h"
#include "reference/product.h"

namespace gradc::reference {

Number* Query::row(const Array& x, int64_t index) const {
  return &x[((batch * x.shape()[1] + index) * x.shape()[2] + head) * x.shape()[3]];
}

double Query::dot(const Array& own, const Array& other, int64_t j) const {
  return reference::dot(row(own, position), row(other, j), own.shape()[3]);
}

void Query::add(const Array& to, int64_t i, double factor, const Array& from, int64_t j) const {
  add_scaled(row(to, i), factor, row(from, j), to.shape()[3]);
}

void for_each_query(const prim::Attention& how, const Array& q, const Array& k, const Array* mask,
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
      const int64_t seen = how.causal ? std::min(query.position + 1, keys) : keys;
      query.products.resize(seen);
      query.scores.resize(seen);
      for (int64_t j = 0; j < seen; ++j) {
        query.products[j] = query.dot(q, k, j);
        query.scores[j] = how.scale * query.products[j] + (mask != nullptr ? (*mask)[query.number * keys + j].real : 0);
      }
      visit(query);
    }
  });
}

Array attention(const prim::Attention& how, const std::vector<Array>& args) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Shape& q = args[0].shape();
  Array output(args[0].dtype(), {q[0], q[1], q[2], args[2].shape()[3]});
  const Array totals(DType::F32, {q[0], q[2], q[1]});
  for_each_query(how, args[0], args[1], args.size() > 3 ? &args[3] : nullptr, [&](const Query& query) {
    const double peak = std::ranges::max(query.scores);
    double total = 0;
    for (const double score : query.scores) total += std::exp(score - (peak == -kInfinity ? 0 : peak));
    const double log_sum_exp = totals[query.number].real = total == 0 ? kInfinity : peak + std::log(total);
    for (int64_t j = 0; j < std::ssize(query.scores); ++j) {
      query.add(output, query.position, std::exp(query.scores[j] - log_sum_exp), args[2], j);
    }
  });
  output.further_results = {totals};
  return output;
}

Array attention_back(const prim::Attention& how, const std::vector<Array>& args) {
  const Array& q = args[0];
  const Array& k = args[1];
  const Array& v = args[2];
  const Array& gradient = args[4];
  Array dq(DType::F32, q.shape());
  const Array dk(DType::F32, k.shape());
  const Array dv(DType::F32, v.shape());
  for_each_query(how, q, k, args.size() > 6 ? &args[6] : nullptr, [&](const Query& query) {
    const int64_t i = query.position;
    const double expected = query.dot(gradient, args[3], i);
    for (int64_t j = 0; j < std::ssize(query.scores); ++j) {
      const double weight = std::exp(query.scores[j] - args[5][query.number].real);
      const double slope = how.scale * weight * (query.dot(gradient, v, j) - expected);
      query.add(dq, i, slope, k, j);
      query.add(dk, j, slope, q, i);
      query.add(dv, j, weight, gradient, i);
    }
  });
  dq.further_results = {dk, dv};
  return dq;
}

}  // namespace gradc::reference
