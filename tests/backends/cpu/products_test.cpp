// Contractions and attention against plain loops in f64.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "rig.h"

namespace gradc::test {
namespace {

using enum DType;

// A contraction whose operands and result have any layout. It may add a bias that moves along the columns.
class Case {
 public:
  Case(Rig& rig, ContractionKernel kernel, Affine result, bool has_bias)
      : rig_(rig), kernel_(std::move(kernel)), result_(std::move(result)) {
    const DType type = compute_type(kernel_.a.dtype);
    output_ = rig.add_output(type, result_.highest(kernel_.space) + 1);
    BodyBuilder builder;
    ValueId value = builder.add({inst::Accumulator{}, type});
    bias_ = Affine::along(kernel_.space.size(), kernel_.space.size() - kernel_.depth_axes - 1, has_bias ? 1 : 0);
    if (has_bias) {
      const ValueId index = builder.add({inst::Index{bias_}, I32});
      value = builder.apply(Function::Add, value, builder.convert(index, type));
    }
    builder.store({output_, type, result_}, value);
    kernel_.epilogue = builder.body;
  }

  Kernel kernel() const { return {kernel_}; }
  Values result() const { return rig_.read(output_); }

  Values expected() const {
    const Values a = rig_.read(kernel_.a.buffer);
    const Values b = rig_.read(kernel_.b.buffer);
    Shape results = kernel_.space;
    Shape depth = kernel_.space;
    std::fill(results.end() - static_cast<ptrdiff_t>(kernel_.depth_axes), results.end(), 1);
    std::fill(depth.begin(), depth.end() - static_cast<ptrdiff_t>(kernel_.depth_axes), 1);
    std::vector<std::pair<int64_t, int64_t>> steps;
    for_each_position(depth, [&](const Shape& at) {
      steps.emplace_back(value_at(kernel_.a.element, at) - kernel_.a.element.offset,
                         value_at(kernel_.b.element, at) - kernel_.b.element.offset);
    });
    Values sums(result().size());
    for_each_position(results, [&](const Shape& at) {
      const double* x = &a[value_at(kernel_.a.element, at)];
      const double* y = &b[value_at(kernel_.b.element, at)];
      auto sum = static_cast<double>(value_at(bias_, at));
      for (const auto *step = steps.data(), *end = step + steps.size(); step != end; ++step)
        sum += x[step->first] * y[step->second];
      sums[value_at(result_, at)] = sum;
    });
    return sums;
  }

 private:
  Rig& rig_;
  ContractionKernel kernel_;
  Affine result_;
  Affine bias_;
  BufferId output_;
};

// Over [batch, m, n, k]. The bits of `layout` transpose a, b and the result, make params of a and b, and add a bias.
Case matmul(Rig& rig, DType dtype, const Shape& space, int64_t layout, const std::function<Values(int64_t)>& fill) {
  const int64_t batch = space[0], m = space[1], n = space[2], k = space[3];
  const BufferId a = rig.add(dtype, fill(batch * m * k), (layout & 8) != 0);
  const BufferId b = rig.add(dtype, fill(batch * n * k), (layout & 16) != 0);
  return {rig,
          {space,
           1,
           1,
           1,
           1,
           rig.access(a, (layout & 1) != 0 ? Shape{m * k, 1, 0, m} : Shape{m * k, k, 0, 1}),
           rig.access(b, (layout & 2) != 0 ? Shape{n * k, 0, 1, n} : Shape{n * k, 0, k, 1}),
           {}},
          {0, (layout & 4) != 0 ? Shape{m * n, 1, m, 0} : Shape{m * n, n, 1, 0}},
          (layout & 32) != 0};
}

TEST_CASE("products of small integers are exact at odd sizes and in every layout") {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    Shape space;
    do {
      const auto size = [&] { return random.pick<int64_t>({2, 3, 7, 16, 17, 49, 64, 130, 400, 531}); };
      space = {random.pick<int64_t>({1, 1, 3}), size(), size(), random.one_in(8) ? 5000 : size()};
    } while (element_count(space) > 3'000'000);
    CAPTURE(seed);
    Rig rig(kInstructionSets[seed % 3], 1 + static_cast<int>(seed % 4));
    const Case product = matmul(rig, random.pick({F32, F32, F32, F64, F16, BF16}), space, random.below(64),
                                [&](int64_t count) { return random.integers(count, -3, 4); });
    rig.run(product.kernel());
    REQUIRE(largest_difference(product.result(), product.expected()) == 0);
  }
}

TEST_CASE("convolutions, depthwise too, their filters' gradients and products with a vector are exact") {
  for (uint32_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Rig rig(kInstructionSets[seed % 3]);
    const int64_t filters = random.pick({4, 20, 33}), channels = random.pick({2, 5, 48}),
                  side = random.pick({3, 7, 19});
    const int64_t stride = random.pick({1, 1, 2}), width = (side - 1) * stride + 3, plane = width * width,
                  pixels = side * side;
    const BufferId x = rig.add(F32, random.integers(2 * channels * plane, -3, 4));
    const BufferId w =
        rig.add(F32, random.integers(filters * std::max(channels * 9, 2 * pixels), -3, 4), random.one_in(2));
    const std::vector<Case> cases = {
        {rig,
         {{filters, 2, side, side, channels, 3, 3},
          0,
          1,
          3,
          3,
          rig.access(w, {channels * 9, 0, 0, 0, 9, -3, -1}, 8),
          rig.access(x, {0, channels * plane, stride * width, stride, plane, width, 1}),
          {}},
         {0, {pixels, filters * pixels, side, 1, 0, 0, 0}},
         true},
        {rig,
         {{filters, channels, 3, 3, 2, side, side},
          0,
          1,
          3,
          3,
          rig.access(w, {pixels, 0, 0, 0, filters * pixels, side, 1}),
          rig.access(x, {0, plane, width, 1, channels * plane, stride * width, stride}),
          {}},
         {0, {channels * 9, 9, 3, 1, 0, 0, 0}},
         false},
        {rig,
         {{filters, channels * 9}, 0, 1, 0, 1, rig.access(w, {channels * 9, 1}), rig.access(x, {0, 1}), {}},
         {0, {1, 0}},
         true},
        {rig,
         {{channels, side, side, 3, 3},
          1,
          0,
          2,
          2,
          rig.access(w, {9, 0, 0, 3, 1}),
          rig.access(x, {plane, stride * width, stride, width, 1}),
          {}},
         {0, {pixels, side, 1, 0, 0}},
         false}};
    rig.run(cases[seed % 4].kernel());
    REQUIRE(largest_difference(cases[seed % 4].result(), cases[seed % 4].expected()) == 0);
  }
}

TEST_CASE("a product has the same bits at any thread count") {
  for (const Shape& space : {Shape{1, 200, 150, 500}, Shape{1, 20, 24, 20000}}) {
    std::vector<Values> results;
    for (const int threads : {1, 2, 7}) {
      Rig rig("", threads);
      Random random(4);
      const Case product = matmul(rig, F32, space, 32, [&](int64_t count) { return random.reals(count); });
      rig.run(product.kernel());
      results.push_back(product.result());
      CHECK(results.back() == results.front());
    }
  }
}

TEST_CASE("a replay sees a param that was written after it was packed") {
  Rig rig;
  Random random(5);
  const Case product =
      matmul(rig, F32, {1, 16, 64, 40}, 16, [&](int64_t count) { return random.integers(count, -3, 4); });
  Recording& recording = rig.record({product.kernel()});
  REQUIRE(recording.source_of(0).find("kept") != std::string::npos);
  for (const BufferId written : {BufferId(1), BufferId(0), BufferId(1)}) {
    rig.write(written, random.integers(16 * 40, -3, 4));
    recording.launch({});
    CHECK(product.result() == product.expected());
  }
}

// Added to a whole row, it leaves its scores equal.
constexpr double kAbsorbing = -1e9;

// Tensors are [position, head, depth] with two heads.
struct AttentionAnswer {
  Values output, dq, dk, dv;

  AttentionAnswer(const AttentionKernel& kernel, const Values& q, const Values& k, const Values& v, const Values& mask,
                  const Values& gradient)
      : output(gradient.size()), dq(q.size()), dk(k.size()), dv(v.size()) {
    const int64_t depth = kernel.depth, width = kernel.value_depth;
    for (int64_t row = 0; row < 2 * kernel.queries; ++row) {
      const int64_t query = row / 2;
      const int64_t visible = kernel.causal ? std::min(kernel.keys, query + 1) : kernel.keys;
      Values weights(visible), slopes(visible);
      double total = 0, delta = 0;
      for (int64_t key = 0, at = row % 2; key < visible; ++key, at += 2) {
        double score = 0;
        for (int64_t i = 0; i < depth; ++i) score += q[row * depth + i] * k[at * depth + i];
        for (int64_t i = 0; i < width; ++i) slopes[key] += gradient[row * width + i] * v[at * width + i];
        const double added = kernel.mask ? mask[query * kernel.keys + key] : 0;
        total += weights[key] = added == kAbsorbing ? 1 : std::exp(score * kernel.scale + added);
        delta += weights[key] * slopes[key];
      }
      for (int64_t key = 0, at = row % 2; key < visible && total > 0; ++key, at += 2) {
        const double probability = weights[key] / total;
        const double slope = probability * (slopes[key] - delta / total) * kernel.scale;
        for (int64_t i = 0; i < width; ++i) {
          output[row * width + i] += probability * v[at * width + i];
          dv[at * width + i] += probability * gradient[row * width + i];
        }
        for (int64_t i = 0; i < depth; ++i) {
          dq[row * depth + i] += slope * k[at * depth + i];
          dk[at * depth + i] += slope * q[row * depth + i];
        }
      }
    }
  }
};

TEST_CASE("attention and its gradients equal their definitions, with masks that hide whole rows too") {
  for (uint32_t seed = 0; seed < 36; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Rig rig(kInstructionSets[seed % 3], 3);
    const DType dtype = random.pick({F32, F32, F16});
    AttentionKernel kernel;
    kernel.heads = 2;
    kernel.queries = random.pick({1, 9, 70, 140});
    kernel.keys = random.pick({1, 9, 70, 140});
    kernel.depth = random.pick({1, 5, 16});
    kernel.value_depth = random.pick({3, 16});
    kernel.scale = 0.7;
    kernel.causal = random.one_in(2);
    const auto tensor = [&](DType type, int64_t positions, int64_t depth) {
      return rig.access(rig.add(type, random.reals(positions * 2 * depth)), {0, 2 * depth, depth, 1});
    };
    kernel.q = tensor(dtype, kernel.queries, kernel.depth);
    kernel.k = tensor(dtype, kernel.keys, kernel.depth);
    kernel.v = tensor(dtype, kernel.keys, kernel.value_depth);
    kernel.output = tensor(dtype, kernel.queries, kernel.value_depth);
    kernel.log_sum_exp = rig.add_output(F32, 4 * kernel.queries);
    Values mask = random.reals(kernel.queries * kernel.keys);
    for (int64_t i = 0; i < std::ssize(mask); ++i) {
      if (mask[i] < -0.5 || i / kernel.keys == 3) mask[i] = -INFINITY;
      if (i / kernel.keys == 4) mask[i] = kAbsorbing;
    }
    if (random.one_in(2)) kernel.mask = rig.access(rig.add(F32, mask), {0, 0, kernel.keys, 1});
    const AttentionBackKernel back{kernel, tensor(dtype, kernel.queries, kernel.value_depth),
                                   tensor(F32, kernel.queries, kernel.depth), tensor(F32, kernel.keys, kernel.depth),
                                   tensor(F32, kernel.keys, kernel.value_depth)};
    rig.record({{kernel}, {back}}).launch({});

    const auto read = [&](const Access& access) { return rig.read(access.buffer); };
    const AttentionAnswer answer(kernel, read(kernel.q), read(kernel.k), read(kernel.v), mask,
                                 read(back.output_gradient));
    const double tolerance = dtype == F32 ? 2e-5 : 2e-3;
    CHECK(largest_difference(read(kernel.output), answer.output) < tolerance);
    CHECK(largest_difference(read(back.dq), answer.dq) < tolerance);
    CHECK(largest_difference(read(back.dk), answer.dk) < tolerance);
    CHECK(largest_difference(read(back.dv), answer.dv) < tolerance);
  }
}

}  // namespace
}  // namespace gradc::test
