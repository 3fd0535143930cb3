// The attention kernels' meaning. The reference runs attention as its decomposition, and needs these only to check
// another device's kernel on that kernel's own inputs.
#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"
#include "reference/array.h"

namespace gradc::reference {

// One query of one head, in arrays laid out as [batch, position, head, depth].
struct Query {
  int64_t batch = 0;
  int64_t head = 0;
  int64_t position = 0;
  int64_t number = 0;              // Into [batch, head, position].
  std::vector<double> products{};  // With each key that it sees.
  std::vector<double> scores{};    // Those, scaled and masked.

  // own[position] . other[j]
  double dot(const Array& own, const Array& other, int64_t j) const;
  // to[i] += factor * from[j]
  void add(const Array& to, int64_t i, double factor, const Array& from, int64_t j) const;

 private:
  Number* row(const Array& x, int64_t index) const;
};

// Each head's queries come in order, on one thread. `mask` may be null.
void for_each_query(const prim::Attention& how, const Array& q, const Array& k, const Array* mask,
                    const std::function<void(const Query&)>& visit);

Array attention(const prim::Attention& how, const std::vector<Array>& args);
Array attention_back(const prim::Attention& how, const std::vector<Array>& args);

}  // namespace gradc::reference
