#include "check/estimate_attention.h"

#include <cmath>

#include "check/estimate.h"

namespace gradc {
namespace {

using reference::Array;
using reference::Number;

// For the exponential, the scale and the normalisation.
constexpr double kWeightUlps = 16;
// A kernel may drop weights below this, to keep its products clear of subnormals.
constexpr double kNegligibleWeight = 0x1p-56;

struct Product {
  double value = 0;
  double bound = 0;
};

// One query's row of scores, in arrays laid out as [batch, position, head, depth].
struct Row {
  int64_t batch;
  int64_t head;
  int64_t query;
  int64_t number;  // Into [batch, head, query].

  Number* at(const Array& x, int64_t position) const {
    return &x[((batch * x.shape()[1] + position) * x.shape()[2] + head) * x.shape()[3]];
  }

  Product dot(const Array& own, const Array& other, int64_t position) const {
    const Number* left = at(own, query);
    const Number* right = at(other, position);
    const int64_t depth = own.shape()[3];
    double total = 0;
    double magnitude = 0;
    for (int64_t d = 0; d < depth; ++d) {
      total += left[d].real * right[d].real;
      magnitude += std::abs(left[d].real * right[d].real);
    }
    return {total, precision_of(DType::F32).of_sum(depth, magnitude, total)};
  }

  // to[i] += factor * abs(from[j])
  void add(const Array& to, int64_t i, double factor, const Array& from, int64_t j) const {
    Number* target = at(to, i);
    const Number* source = at(from, j);
    for (int64_t d = 0; d < to.shape()[3]; ++d) target[d].real += factor * std::abs(source[d].real);
  }
};

struct Scores {
  const prim::Attention& how;
  const Array& q;
  const Array& k;
  const Array* mask;
  const Array& log_sum_exp;

  // Calls `visit(row, key, weight)` with each softmax weight and its bound. One thread takes each head.
  template <class Visit, class EndRow>
  void for_each(Visit visit, EndRow end_row) const {
    const int64_t queries = q.shape()[1];
    const int64_t heads = q.shape()[2];
    const int64_t keys = k.shape()[1];
    reference::for_ranges(q.shape()[0] * heads, queries * keys * q.shape()[3], [&](int64_t first, int64_t end) {
      for (int64_t number = first * queries; number < end * queries; ++number) {
        const Row row{number / queries / heads, number / queries % heads, number % queries, number};
        const int64_t seen = how.causal ? std::min(row.query + 1, keys) : keys;
        for (int64_t key = 0; key < seen; ++key) visit(row, key, weight(row, key));
        end_row(row);
      }
    });
  }

  Product weight(const Row& row, int64_t key) const {
    const Product product = row.dot(q, k, key);
    const double score = how.scale * product.value + (mask ? (*mask)[row.number * k.shape()[1] + key].real : 0);
    const double total = log_sum_exp[row.number].real;
    const double value = std::exp(score - total);
    if (value == 0) return {};
    const double ulps = kWeightUlps + 4 * (std::abs(score) + std::abs(total));
    const double relative = std::expm1(std::abs(how.scale) * product.bound + ulps * precision_of(DType::F32).epsilon);
    return {value, value * relative + std::min(value, kNegligibleWeight)};
  }
};

// The relative error of a sum over `terms` products, one side of which is first rounded to `operands`.
double summed(int64_t terms, DType operands) {
  return precision_of(DType::F32).of_sum(terms, 1, 1) + precision_of(operands).epsilon;
}

}  // namespace

Array attention_bound(const prim::Attention& how, const std::vector<Array>& args, const Array& result) {
  const Array& v = args[2];
  const Array& log_sum_exp = result.further_results[0];
  Array bound(DType::F64, result.shape());
  const Array total_bound(DType::F64, log_sum_exp.shape());
  const double relative = summed(v.shape()[1], v.dtype());
  const double tiny = precision_of(v.dtype()).tiny;
  Scores{how, args[0], args[1], args.size() > 3 ? &args[3] : nullptr, log_sum_exp}.for_each(
      [&](const Row& row, int64_t key, Product weight) {
        row.add(bound, row.query, weight.bound + weight.value * relative + tiny, v, key);
        total_bound[row.number].real += weight.bound + weight.value * relative;
      },
      [&](const Row& row) { row.add(bound, row.query, total_bound[row.number].real, result, row.query); });
  bound.further_results = {total_bound};
  return bound;
}

Array attention_back_bound(const prim::Attention& how, const std::vector<Array>& args) {
  const Array& q = args[0];
  const Array& k = args[1];
  const Array& v = args[2];
  const Array& gradient = args[4];
  Array dq(DType::F64, q.shape());
  const Array dk(DType::F64, k.shape());
  const Array dv(DType::F64, v.shape());
  const double relative = summed(std::max(q.shape()[1], k.shape()[1]), q.dtype());
  const double tiny = precision_of(q.dtype()).tiny;
  const double scale = std::abs(how.scale);
  std::vector<Product> expected(args[5].size());
  Scores{how, q, k, args.size() > 6 ? &args[6] : nullptr, args[5]}.for_each(
      [&](const Row& row, int64_t key, Product weight) {
        if (key == 0) expected[row.number] = row.dot(gradient, args[3], row.query);
        const Product mean = expected[row.number];
        const Product own = row.dot(gradient, v, key);
        const double of_weight = weight.bound + weight.value * relative + tiny;
        const double of_slope =
            scale * (of_weight * std::abs(own.value - mean.value) + weight.value * (own.bound + mean.bound)) +
            tiny * std::max(scale, 1.0);
        row.add(dq, row.query, of_slope, k, key);
        row.add(dk, key, of_slope, q, row.query);
        row.add(dv, key, of_weight, gradient, row.query);
      },
      [](const Row& /*row*/) {});
  dq.further_results = {dk, dv};
  return dq;
}

}  // namespace gradc
