// Attention and its gradients against their definition, in f64.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "backends/vulkan/rig.h"

namespace gradc::vulkan::test {
namespace {

using enum AttentionSoftmax;

constexpr BufferId kQ{0}, kK{1}, kV{2}, kMask{3}, kOutput{4}, kLogSumExp{5}, kOutputGradient{6}, kDq{7}, kDk{8}, kDv{9},
    kKeep{10};
constexpr int64_t kHeads = 3;

AttentionBackKernel kernels_for(const AttentionShape& shape, bool causal, AttentionSoftmax softmax) {
  const auto rows = [](BufferId buffer, DType dtype, int64_t count, int64_t width) {
    return Access{buffer, dtype, {0, {0, width, count * width, 1}}};
  };
  AttentionKernel forward{1,
                          kHeads,
                          1,
                          shape.queries,
                          shape.keys,
                          shape.depth,
                          shape.value_depth,
                          0.7,
                          causal,
                          softmax,
                          rows(kQ, shape.dtype, shape.queries, shape.depth),
                          rows(kK, shape.dtype, shape.keys, shape.depth),
                          rows(kV, shape.dtype, shape.keys, shape.value_depth),
                          std::nullopt,
                          std::nullopt,
                          rows(kOutput, shape.dtype, shape.queries, shape.value_depth),
                          kLogSumExp};
  if (shape.masked) forward.mask = Access{kMask, DType::F32, {0, {0, 0, shape.keys, 1}}};
  if (shape.masked && softmax == Guarded) forward.keep = Access{kKeep, DType::Bool, {0, {0, 0, shape.keys, 1}}};
  return {forward, rows(kOutputGradient, shape.dtype, shape.queries, shape.value_depth),
          rows(kDq, DType::F32, shape.queries, shape.depth), rows(kDk, DType::F32, shape.keys, shape.depth),
          rows(kDv, DType::F32, shape.keys, shape.value_depth)};
}

// Adds one query's part to the output and the gradients.
void attend(const AttentionKernel& kernel, std::vector<std::vector<double>>& values, int64_t head, int64_t query) {
  const auto row = [&](BufferId buffer, int64_t position) {
    const bool of_keys = buffer == kK || buffer == kV || buffer == kDk || buffer == kDv;
    const int64_t width = std::ssize(values[buffer]) / kHeads / (of_keys ? kernel.keys : kernel.queries);
    return std::span(values[buffer])
        .subspan((head * (of_keys ? kernel.keys : kernel.queries) + position) * width, width);
  };
  const auto dot = [](std::span<double> a, std::span<double> b) {
    double sum = 0;
    for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
    return sum;
  };
  const auto add = [](std::span<double> to, double factor, std::span<double> from) {
    for (size_t i = 0; i < to.size(); ++i) to[i] += factor * from[i];
  };

  std::vector<double> weights(kernel.causal ? std::min(query + 1, kernel.keys) : kernel.keys);
  const auto is_kept = [&](int64_t key) { return !kernel.keep || values[kKeep][query * kernel.keys + key] != 0; };
  for (int64_t key = 0; key < std::ssize(weights); ++key) {
    const double mask = kernel.mask ? values[kMask][query * kernel.keys + key] : 0;
    weights[key] = static_cast<float>((is_kept(key) ? kernel.scale * dot(row(kQ, query), row(kK, key)) : 0) + mask);
  }
  const double peak = std::max<double>(std::ranges::max(weights), -FLT_MAX);
  double total = 0;
  for (double& weight : weights) total += weight = std::exp(weight - peak);
  if (total == 0) return;
  for (int64_t key = 0; key < std::ssize(weights); ++key) add(row(kOutput, query), weights[key] /= total, row(kV, key));
  const std::span<double> gradient = row(kOutputGradient, query);
  for (int64_t key = 0; key < std::ssize(weights); ++key) {
    const double slope =
        is_kept(key) ? kernel.scale * weights[key] * (dot(gradient, row(kV, key)) - dot(gradient, row(kOutput, query)))
                     : 0;
    add(row(kDq, query), slope, row(kK, key));
    add(row(kDk, key), slope, row(kQ, query));
    add(row(kDv, key), weights[key], gradient);
  }
}

void check_attention(Rig& rig, const AttentionShape& shape, bool causal, AttentionSoftmax softmax = Safe) {
  if (!has_attention_kernel(shape, rig.capabilities())) return;
  const AttentionBackKernel back = kernels_for(shape, causal, softmax);
  const Shape q = {kHeads, shape.queries, shape.depth};
  const Shape k = {kHeads, shape.keys, shape.depth};
  const Shape v = {kHeads, shape.keys, shape.value_depth};
  const Shape output = {kHeads, shape.queries, shape.value_depth};
  std::vector<Tensor> tensors = {random_tensor(shape.dtype, q),
                                 random_tensor(shape.dtype, k),
                                 random_tensor(shape.dtype, v),
                                 random_tensor(DType::F32, {shape.queries, shape.keys}, -3, 3),
                                 poisoned(shape.dtype, output),
                                 poisoned(DType::F32, {kHeads, shape.queries, 2}),
                                 random_tensor(shape.dtype, output),
                                 poisoned(DType::F32, q),
                                 poisoned(DType::F32, k),
                                 poisoned(DType::F32, v),
                                 Tensor(DType::Bool, {shape.queries, shape.keys})};
  for (int64_t i = 0; i < tensors[kKeep].size(); ++i) tensors[kKeep].set(i, Scalar::of_real(i % 3 == 0 ? 0 : 1));
  // Query 1 sees nothing, and query 2 has scores that keep rising. Masks absorb those of queries 3 and 4.
  for (int64_t key = 0; key < shape.keys; ++key) {
    tensors[kMask].set(shape.keys + key, Scalar::of_real(-INFINITY));
    tensors[kMask].set(2 * shape.keys + key, Scalar::of_real(0.3 * static_cast<double>(key)));
    tensors[kMask].set(3 * shape.keys + key, Scalar::of_real(-FLT_MAX));
    tensors[kMask].set(4 * shape.keys + key, Scalar::of_real(-1e9));
  }
  std::vector<std::vector<double>> want;
  for (const Tensor& tensor : tensors) {
    want.push_back(std::isnan(tensor.at(0).real) ? std::vector<double>(tensor.size()) : tensor.reals());
  }
  for (int64_t i = 0; i < kHeads * shape.queries; ++i) attend(back.forward, want, i / shape.queries, i % shape.queries);

  rig.run({{back.forward}, {back}}, tensors);
  const double tolerance = shape.dtype == DType::F32 ? 3e-5 : shape.dtype == DType::F16 ? 8e-3 : 6e-2;
  for (const BufferId result : {kOutput, kDq, kDk, kDv}) {
    INFO(std::string(name_of(shape.dtype)), " ", shape.queries, "x", shape.keys, "x", shape.depth, ", buffer ", result);
    CHECK(worst_error(tensors[result], want[result]) < tolerance);
  }
}

TEST_CASE("attention at odd sizes, causal and masked") {
  Rig rig;
  check_attention(rig, {DType::F32, 70, 45, 24, 7, false, true}, true);
  check_attention(rig, {DType::F16, 33, 77, 5, 16, true, true}, false);
  check_attention(rig, {DType::F32, 20, 37, 8, 8, true, true}, true, Guarded);
  Rig tight([](Capabilities& device) {
    device.is_software = false;
    device.register_bytes = Capabilities{}.register_bytes;
  });
  check_attention(tight, {DType::F32, 37, 41, 16, 12, false, true}, true);
  if (rig.capabilities().is_software) return;

  Rig plain([](Capabilities& device) { device.converts_matrices = false; });
  for (Rig* each : {&rig, &plain}) {
    for (const DType dtype : {DType::F32, DType::F16, DType::BF16}) {
      check_attention(*each, {dtype, 515, 515, 64, 64, false, true}, true);
      check_attention(*each, {dtype, 100, 203, 128, 72, true, true}, false);
      check_attention(*each, {dtype, 144, 200, 64, 64, true, true}, false);
      check_attention(*each, {dtype, 528, 136, 32, 64, true, true}, true);
      check_attention(*each, {dtype, 65, 300, 33, 32, false, true}, true);
      check_attention(*each, {dtype, 515, 130, 64, 64, true, true}, true, Guarded);
      check_attention(*each, {dtype, 100, 203, 64, 64, false, true}, false, Guarded);
    }
  }
}

#if GRADC_MATRIX_UNITS
TEST_CASE("attention on emulated matrices") {
  if (const Capabilities own = Rig().capabilities(); !own.is_software || !own.f16_matrices) return;
  Rig rig([](Capabilities& device) { device.most_matrix_sums = with_matrix_units().most_matrix_sums; });
  check_attention(rig, {DType::F16, 515, 40, 16, 8, false, true}, true);
  check_attention(rig, {DType::F16, 20, 37, 8, 8, true, true}, true, Guarded);
  Rig plain([](Capabilities& device) { device.converts_matrices = false; });
  check_attention(plain, {DType::F16, 48, 72, 24, 16, true, true}, false);
}

TEST_CASE("attention for matrix units compiles without them") {
  Capabilities device = with_matrix_units();
  for (const AttentionShape& shape : {AttentionShape{DType::F16, 512, 512, 64, 64, false, true},
                                      AttentionShape{DType::F16, 144, 200, 64, 64, true, true},
                                      AttentionShape{DType::BF16, 33, 77, 5, 128, true, true}}) {
    for (const bool converts : {false, true}) {
      device.converts_matrices = converts;
      const AttentionBackKernel back = kernels_for(shape, true, converts ? Guarded : Plain);
      check_matrix_shaders({back.forward}, device);
      check_matrix_shaders({back}, device);
    }
  }
}
#endif

}  // namespace
}  // namespace gradc::vulkan::test
