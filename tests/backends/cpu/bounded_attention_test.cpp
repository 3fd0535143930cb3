// Attention over the first rows of a cache, against plain loops in f64.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "rig.h"

namespace gradc::test {
namespace {

constexpr int64_t kBatch = 2;
constexpr int64_t kHeads = 4;
constexpr int64_t kCapacity = 200;

class BoundedCase {
 public:
  BoundedCase(Rig& rig, uint32_t seed) : rig_(rig) {
    Random random(seed);
    const DType dtype = random.pick({DType::F32, DType::F16});
    kernel_.batch = kBatch;
    kernel_.heads = kHeads;
    kernel_.group = random.pick({1, 2, 4});
    kernel_.queries = random.pick({1, 1, 3, 8, 9, 40});
    kernel_.keys = kCapacity;
    kernel_.depth = random.pick({1, 5, 16});
    kernel_.value_depth = random.pick({3, 16});
    kernel_.scale = random.pick({0.7, 0.7, -2.0});
    kernel_.causal = !random.one_in(4);
    kernel_.window = kernel_.causal ? random.pick({0, 0, 1, 7, 70}) : 0;
    lengths_.resize(kBatch * kHeads);
    for (double& length : lengths_) length = random.pick({0, 1, 2, 9, 64, 65, 131, 200});
    kernel_.length = rig.access(rig.add(DType::I32, lengths_), {kHeads, kernel_.group == 2 ? 1 : 0});

    const auto tensor = [&](int64_t positions, int64_t heads, int64_t depth, bool is_cache) {
      Values values = random.reals(kBatch * positions * heads * depth);
      const Shape strides = {positions * heads * depth, seed % 2 == 0 ? heads * depth : depth,
                             seed % 2 == 0 ? depth : positions * depth, 1};
      for_each_position({kBatch, is_cache ? positions : 0, heads, 1}, [&](const Shape& at) {
        const int64_t head = at[2] * kernel_.group;
        if (at[1] >= std::max(length_of(at[0], head), length_of(at[0], head + kernel_.group - 1)))
          std::fill_n(&values[value_at({0, strides}, at)], depth, NAN);
      });
      return rig.access(rig.add(dtype, values), strides);
    };
    kernel_.q = tensor(kernel_.queries, kHeads, kernel_.depth, false);
    kernel_.k = tensor(kCapacity, kHeads / kernel_.group, kernel_.depth, true);
    kernel_.v = tensor(kCapacity, kHeads / kernel_.group, kernel_.value_depth, true);
    kernel_.output = tensor(kernel_.queries, kHeads, kernel_.value_depth, false);
  }

  double tolerance() const { return kernel_.q.dtype == DType::F32 ? 2e-5 : 2e-3; }
  Values run() const {
    rig_.run({kernel_});
    return rig_.read(kernel_.output.buffer);
  }

  Values expected() const {
    const Values q = rig_.read(kernel_.q.buffer), k = rig_.read(kernel_.k.buffer), v = rig_.read(kernel_.v.buffer);
    Values output(kBatch * kernel_.queries * kHeads * kernel_.value_depth);
    for_each_position({kBatch, kernel_.queries, kHeads, 1}, [&](const Shape& at) {
      const int64_t length = length_of(at[0], at[2]);
      const int64_t own_end = at[1] + 1 + std::max<int64_t>(length - kernel_.queries, 0);
      const int64_t first = kernel_.window > 0 ? std::max<int64_t>(own_end - kernel_.window, 0) : 0;
      const double* query = &q[value_at(kernel_.q.element, at)];
      double* result = &output[value_at(kernel_.output.element, at)];
      const Shape shared = {at[0], first, at[2] / kernel_.group, 0};
      const double* key = k.data() + value_at(kernel_.k.element, shared);
      const double* value = v.data() + value_at(kernel_.v.element, shared);
      double total = 0;
      for (int64_t j = first; j < (kernel_.causal ? std::min(own_end, length) : length); ++j) {
        double score = 0;
        for (int64_t i = 0; i < kernel_.depth; ++i) score += query[i] * key[i];
        const double weight = std::exp(kernel_.scale * score);
        total += weight;
        for (int64_t i = 0; i < kernel_.value_depth; ++i) result[i] += weight * value[i];
        key += kernel_.k.element.strides[1];
        value += kernel_.v.element.strides[1];
      }
      for (int64_t i = 0; i < kernel_.value_depth && total > 0; ++i) result[i] /= total;
    });
    return output;
  }

 private:
  int64_t length_of(int64_t batch, int64_t head) const {
    return static_cast<int64_t>(lengths_[batch * kHeads + (kernel_.group == 2 ? head : 0)]);
  }

  Rig& rig_;
  AttentionKernel kernel_;
  Values lengths_;
};

TEST_CASE("bounded attention equals its definition at any thread count, whatever lies past the length") {
  for (uint32_t seed = 0; seed < 90; ++seed) {
    CAPTURE(seed);
    Rig rig(kInstructionSets[seed % 3], 3);
    Rig alone(kInstructionSets[seed % 3], 1);
    const BoundedCase attention(rig, seed);
    const Values result = attention.run();
    CHECK(largest_difference(result, attention.expected()) < attention.tolerance());
    CHECK(result == BoundedCase(alone, seed).run());
  }
}

}  // namespace
}  // namespace gradc::test
