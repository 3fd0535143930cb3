#include "backends/vulkan/codegen/byte_words.h"

#include <algorithm>

#include "backends/vulkan/codegen/indexer.h"

namespace gradc::vulkan {
namespace {

constexpr int kWordBytes = 4;
constexpr int kQuadBytes = 16;

// For an affine that counts bytes along the last axis.
void count_words(Affine& affine) {
  affine.offset /= kWordBytes;
  for (int64_t& stride : affine.strides) stride /= kWordBytes;
  affine.strides.back() = 1;
}

// For operands whose whole depth is contiguous, and padded with zeros.
void flatten_depth(ContractionKernel& kernel) {
  const size_t outer_axes = kernel.depth().first;
  const int64_t depth = round_up(kernel.depth().extent_in(kernel.space), kQuadBytes);
  kernel.space.resize(outer_axes);
  kernel.space.push_back(depth);
  kernel.depth_axes = 1;
  const auto flatten = [&](Affine& affine) { affine.strides.resize(outer_axes + 1); };
  flatten(kernel.a.element);
  flatten(kernel.b.element);
  for_each_affine(kernel.epilogue, flatten);
}

}  // namespace

std::optional<ContractionKernel> as_product_of_words(ContractionKernel kernel, Lowering& lowering) {
  constexpr int64_t kFewestMultiplies = 512;  // With fewer in each matrix, a tile would be nearly all padding.
  if (AxisRange{kernel.batch_axes, kernel.space.size()}.extent_in(kernel.space) < kFewestMultiplies)
    return std::nullopt;

  const bool has_words = kernel.depth_axes > 0 && kernel.space.back() % kWordBytes == 0;
  for (Access* operand : {&kernel.a, &kernel.b}) {
    if (has_words && is_vector(*operand, kernel.space, kernel.depth(), kWordBytes)) continue;
    const auto copy = lowering.add_padded_copy(*operand, kernel.space, kernel.depth(), kQuadBytes, INT64_MAX);
    if (!copy) return std::nullopt;
    *operand = *copy;
  }
  if (!has_words) flatten_depth(kernel);

  kernel.space.back() /= kWordBytes;
  for (Access* operand : {&kernel.a, &kernel.b}) {
    operand->dtype = DType::I32;
    count_words(operand->element);
    for (Guard& guard : operand->guards) {
      if (guard.index.strides.back() == 0) continue;
      count_words(guard.index);
      guard.limit /= kWordBytes;
    }
  }
  return kernel;
}

}  // namespace gradc::vulkan
