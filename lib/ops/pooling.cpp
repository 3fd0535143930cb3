// Pooling, as reductions over a view of sliding windows.
#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "autodiff/gradients.h"
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "ops/resize.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

// Padding is -inf, and must not take the gradient of a window that holds nothing larger.
Value without_tied_padding(Value patches, Value peak, Value x, const Sliding& sliding) {
  const bool is_padded = std::ranges::any_of(sliding.pads, [](const Padding& one) { return one.before > 0; });
  if (!is_padded || !is_float(x.dtype())) return patches;
  const Value is_inside = sliding.over(all_true(x.graph(), part_of(x.shape(), x.rank() - sliding.windows.size())));
  return where(is_inside | not_equal(peak, -INFINITY), patches, 0);
}

// Windows that overlap a lot are cheaper to pool along their last axis and then along the rest. In that order, the
// first of a tie is still the first in the whole window.
std::optional<std::pair<Sliding, Sliding>> in_two_passes(const Sliding& sliding) {
  constexpr int64_t kLeastOverlap = 4;
  const auto overlaps = [](const Window& window) { return window.size / window.stride >= kLeastOverlap; };
  if (std::ranges::count_if(sliding.windows, overlaps) < 2 || !overlaps(sliding.windows.back())) return std::nullopt;
  Sliding rest = sliding;
  return std::pair(Sliding{{std::exchange(rest.windows.back(), {})}, {std::exchange(rest.pads.back(), {})}}, rest);
}

Sliding read_pooling(OpCall& call) {
  constexpr size_t kRank = 2;
  require_rank(call[0], "x", kRank + 1, kRank + 2);
  const std::vector<int64_t> kernel = call.integers("kernel", kRank, 1);
  const std::vector<int64_t> stride = call.has("stride") ? call.integers("stride", kRank, 1) : kernel;
  const std::vector<int64_t> padding = call.integers("padding", kRank, 0);
  Sliding pooling;
  for (size_t i = 0; i < kRank; ++i) {
    if (2 * padding[i] > kernel[i]) fail("padding {} is more than half of the kernel, {}", padding[i], kernel[i]);
    pooling.windows.push_back({kernel[i], stride[i]});
    pooling.pads.push_back({padding[i], padding[i]});
  }
  return pooling;
}

}  // namespace

Value max_pool(Value x, const Sliding& sliding) {
  if (const auto passes = in_two_passes(sliding)) return max_pool(max_pool(x, passes->first), passes->second);
  const Scalar lowest = identity_of(Function::Max, x.dtype());
  const Value patches = sliding.over(x, lowest);
  const Axes axes = axes_from(patches, x.rank());
  const Value peak = reduce(Function::Max, patches, axes);
  // Found beside the maximum, so that the backward pass need not read x again.
  const Value winner = position_of(without_tied_padding(patches, peak, x, sliding), peak, axes);
  const Value y = with_gradient(peak, {x, winner}, [sliding, lowest, axes](const GradientRequest& request) {
    const Value source = alias(request.inputs[0]);
    const Value again = sliding.over(source, lowest);
    const Value routed = where(equal(flat_positions(again, axes), request.inputs[1]), request.gradient, 0);
    return autodiff::gradients(again, routed, {source}, request.differentiable);
  });
  return squeeze(y, axes);
}

Value sum_pool(Value x, const Sliding& sliding) {
  if (const auto passes = in_two_passes(sliding)) return sum_pool(sum_pool(x, passes->first), passes->second);
  const Value patches = sliding.over(x);
  const Axes axes = axes_from(patches, x.rank());
  return squeeze(sum(patches, axes), axes);
}

std::vector<Op> pooling_ops() {
  const std::vector<Attribute> attributes = {
      {"kernel", Integers, "", true}, {"stride", Integers}, {"padding", Integers, "0"}};
  return {
      {"max_pool2d", "x", attributes, Typing::Same, "The largest of each window. The stride defaults to the kernel.",
       [](OpCall& call) { return max_pool(call[0], read_pooling(call)); }},
      {"avg_pool2d", "x", attributes, Typing::Float, "The mean of each window, with padding counted as zeros.",
       [](OpCall& call) {
         const Sliding pooling = read_pooling(call);
         const auto count = static_cast<double>(pooling.windows[0].size * pooling.windows[1].size);
         return sum_pool(call[0], pooling) / count;
       }},
      resize_op(),
  };
}

}  // namespace gradc
