#include "reference/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gradc::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// One batch and head of arrays laid out as [batch, position, head, depth].
struct Head {
  int64_t batch;
  int64_t head;

  Number* row(const Array& x, int64_t position) const {
    return &x[((batch * x.shape()[1] + position) * x.shape()[2] + head) * x.shape()[3]];
  }

  double dot(const Array& a, int64_t i, const Array& b, int64_t j) const {
    const Number* left = row(a, i);
    const Number* right = row(b, j);
    double total = 0;
    for (int64_t d = 0; d < a.shape()[3]; ++d) total += left[d].real * right[d].real;
    return total;
  }

  // to[i] += factor * from[j]
  void add(const Array& to, int64_t i, double factor, const Array& from, int64_t j) const {
    Number* target = row(to, i);
    const Number* source = row(from, j);
    for (int64_t d = 0; d < to.shape()[3]; ++d) target[d].real += factor * source[d].real;
  }
};

// Calls `visit(head, query, row number, scores of the keys that it sees)`. One thread takes each head.
template <class Visit>
void for_each_row(const prim::Attention& how, const Array& q, const Array& k, const Array* mask, Visit visit) {
  const int64_t queries = q.shape()[1];
  const int64_t heads = q.shape()[2];
  const int64_t keys = k.shape()[1];
  for_ranges(q.shape()[0] * heads, queries * keys * q.shape()[3], [&](int64_t first, int64_t end) {
    for (int64_t row = first * queries; row < end * queries; ++row) {
      const Head head{row / queries / heads, row / queries % heads};
      const int64_t i = row % queries;
      std::vector<double> scores(how.causal ? std::min(i + 1, keys) : keys);
      for (int64_t j = 0; j < std::ssize(scores); ++j) {
        scores[j] = how.scale * head.dot(q, i, k, j) + (mask != nullptr ? (*mask)[row * keys + j].real : 0);
      }
      visit(head, i, row, scores);
    }
  });
}

}  // namespace

Array attention(const prim::Attention& how, const std::vector<Array>& args) {
  const Shape& q = args[0].shape();
  Array output(args[0].dtype(), {q[0], q[1], q[2], args[2].shape()[3]});
  const Array totals(DType::F32, {q[0], q[2], q[1]});
  for_each_row(how, args[0], args[1], args.size() > 3 ? &args[3] : nullptr,
               [&](const Head& head, int64_t i, int64_t row, const std::vector<double>& scores) {
                 const double peak = *std::ranges::max_element(scores);
                 double total = 0;
                 for (const double score : scores) total += std::exp(score - (peak == -kInfinity ? 0 : peak));
                 totals[row].real = total == 0 ? kInfinity : peak + std::log(total);
                 for (int64_t j = 0; j < std::ssize(scores); ++j) {
                   head.add(output, i, std::exp(scores[j] - totals[row].real), args[2], j);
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
  for_each_row(how, q, k, args.size() > 6 ? &args[6] : nullptr,
               [&](const Head& head, int64_t i, int64_t row, const std::vector<double>& scores) {
                 const double expected = head.dot(gradient, i, args[3], i);
                 for (int64_t j = 0; j < std::ssize(scores); ++j) {
                   const double weight = std::exp(scores[j] - args[5][row].real);
                   const double slope = how.scale * weight * (head.dot(gradient, i, v, j) - expected);
                   head.add(dq, i, slope, k, j);
                   head.add(dk, j, slope, q, i);
                   head.add(dv, j, weight, gradient, i);
                 }
               });
  dq.further_results = {dk, dv};
  return dq;
}

}  // namespace gradc::reference
