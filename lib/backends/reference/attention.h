// The attention kernels' meaning. The reference device runs attention's decomposition. These check another device's
// kernel on that kernel's own inputs, and evaluate a graph that is not yet compiled.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "backends/reference/array.h"
#include "graph/graph.h"

namespace gradc::reference {

struct Score {
  double product = 0;  // q . k
  bool is_kept = true;
  bool is_future = false;  // A causal mask hides it. Its weight is 0, which still multiplies a NaN.
  std::optional<double> mask{};
  double value = 0;

  // The value that a scaled product leads to. A mask is added in f32, because what it absorbs is part of its meaning.
  double from(double scaled) const;
};

// Of a row of scores, in the two parts that prim::Attention gives.
struct LogSumExp {
  double rounded;
  double remainder;

  static LogSumExp of_row(const Array& all, int64_t row) { return {all[2 * row].real, all[2 * row + 1].real}; }
  bool has_zero_weights() const { return rounded == std::numeric_limits<double>::infinity() && remainder == 0; }
  double log_weight(const Score& score) const;
};

// One query of one head, in arrays laid out as [batch, position, head, depth].
struct Query {
  int64_t batch = 0;
  int64_t head = 0;
  int64_t position = 0;
  int64_t number = 0;           // Into [batch, head, position].
  std::vector<Score> scores{};  // With each key.

  // own[position] . other[j]
  double dot(const Array& own, const Array& other, int64_t j) const;
  // to[i] += factor * from[j]
  void add(const Array& to, int64_t i, double factor, const Array& from, int64_t j) const;

 private:
  Number* row(const Array& x, int64_t index) const;
};

// Each head's queries come in order, on one thread. `masks` is the mask and the keep, as far as they are given,
// or else the length.
void for_each_query(const prim::Attention& how, const Array& q, const Array& k, std::span<const Array> masks,
                    const std::function<void(const Query&)>& visit);

Array attention(const prim::Attention& how, const std::vector<Array>& args);
Array attention_back(const prim::Attention& how, const std::vector<Array>& args);

}  // namespace gradc::reference
