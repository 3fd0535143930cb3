// Pooling, as reductions over a view of sliding windows.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "autodiff/gradients.h"
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

Axes window_axes(Value x, size_t count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), x.rank());
  return axes;
}

// Padding is -inf, and must not take the gradient of a window that holds nothing larger.
Value without_tied_padding(Value patches, Value peak, Value x, const std::vector<Window>& windows,
                           const std::vector<Padding>& pads) {
  const bool is_padded = std::ranges::any_of(pads, [](const Padding& one) { return one.before > 0; });
  if (!is_padded || !is_float(x.dtype())) return patches;
  const Shape space(x.shape().end() - std::ssize(windows), x.shape().end());
  const Value is_inside = unfold(pad(fill(x.graph(), DType::Bool, space, Scalar::of_integer(1)), pads), windows);
  return where(is_inside | not_equal(peak, -INFINITY), patches, 0);
}

struct Pooling {
  std::vector<Window> windows;
  std::vector<Padding> pads;
};

Pooling read_pooling(OpCall& call) {
  constexpr size_t kRank = 2;
  require_rank(call[0], "x", kRank + 1, kRank + 2);
  const std::vector<int64_t> kernel = call.integers("kernel", kRank, 1);
  const std::vector<int64_t> stride = call.has("stride") ? call.integers("stride", kRank, 1) : kernel;
  const std::vector<int64_t> padding = call.integers("padding", kRank, 0);
  Pooling pooling;
  for (size_t i = 0; i < kRank; ++i) {
    if (2 * padding[i] > kernel[i]) fail("padding {} is more than half of the kernel, {}", padding[i], kernel[i]);
    pooling.windows.push_back({kernel[i], stride[i]});
    pooling.pads.push_back({padding[i], padding[i]});
  }
  return pooling;
}

}  // namespace

Value max_pool(Value x, const std::vector<Window>& windows, const std::vector<Padding>& pads) {
  const Axes axes = window_axes(x, windows.size());
  const auto windows_of = [=](Value of) {
    return unfold(pad(of, pads, identity_of(Function::Max, of.dtype())), windows);
  };
  const Value patches = windows_of(x);
  const Value peak = reduce(Function::Max, patches, axes);
  // Found beside the maximum, so that the backward pass need not read x again.
  const Value winner = position_of(without_tied_padding(patches, peak, x, windows, pads), peak, axes);
  const Value y = with_gradient(peak, {x}, [=](const GradientRequest& request) {
    const Value source = alias(x);
    const Value again = windows_of(source);
    const Value routed = where(equal(flat_positions(again, axes), winner), request.gradient, 0);
    return gradients(again, routed, {source}, request.differentiable);
  });
  return squeeze(y, axes);
}

Value sum_pool(Value x, const std::vector<Window>& windows, const std::vector<Padding>& pads) {
  const Axes axes = window_axes(x, windows.size());
  return squeeze(sum(unfold(pad(x, pads), windows), axes), axes);
}

std::vector<Op> pooling_ops() {
  const std::vector<Attribute> attributes = {
      {"kernel", Integers, "", true}, {"stride", Integers}, {"padding", Integers, "0"}};
  return {
      {"max_pool2d", "x", attributes, Typing::Same, "The largest of each window. The stride defaults to the kernel.",
       [](OpCall& call) {
         const Pooling pooling = read_pooling(call);
         return max_pool(call[0], pooling.windows, pooling.pads);
       }},
      {"avg_pool2d", "x", attributes, Typing::Float, "The mean of each window, with padding counted as zeros.",
       [](OpCall& call) {
         const Pooling pooling = read_pooling(call);
         const auto count = static_cast<double>(pooling.windows[0].size * pooling.windows[1].size);
         return sum_pool(call[0], pooling.windows, pooling.pads) / count;
       }},
  };
}

}  // namespace gradc
