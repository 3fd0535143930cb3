// Convolutions of any rank, as products over a view of sliding windows. No window is ever written out.
#include <algorithm>
#include <utility>

#include "autodiff/rules.h"
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

// Splits an axis into [groups, the rest].
Value split_groups(Value x, size_t axis, int64_t groups) {
  Shape shape = x.shape();
  shape[axis] /= groups;
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), groups);
  return reshape(x, shape);
}

Value merge_groups(Value x, size_t axis) {
  Shape shape = x.shape();
  shape[axis + 1] *= shape[axis];
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  return reshape(x, shape);
}

// [batch, channels, space...] -> [groups, batch, positions..., channels / groups, kernel...]
Value patches(Value x, const Convolution& how) {
  const Value unfolded = unfold(split_groups(pad(x, how.pads), 1, how.groups), how.windows);
  return move_axis(move_axis(unfolded, 2, x.rank()), 1, 0);
}

// The filters come last in the product, and the compiler keeps them there for as long as it can.
Value correlate(Value x, Value w, const Convolution& how) {
  const Value product = contract(patches(x, how), split_groups(w, 0, how.groups), 1, w.rank() - 1);
  return merge_groups(move_axis(move_axis(product, product.rank() - 1, 2), 0, 1), 1);
}

Value weight_gradient(Value x, Value dy, const Convolution& how) {
  const Value windows = patches(x, how);
  const size_t summed = x.rank() - 1;  // The batch and the positions.
  Axes order = all_axes(windows);
  std::rotate(order.begin() + 1, order.begin() + 1 + static_cast<ptrdiff_t>(summed), order.end());
  const Value filters = move_axis(split_groups(convert(dy, x.dtype()), 1, how.groups), 0, 2);
  return merge_groups(contract(filters, permute(windows, order), 1, summed), 0);
}

// What each window gives back to the elements under it, added up where windows overlap.
Value folded_windows(Value dy, Value w, const Convolution& how, const Shape& space) {
  const size_t rank = dy.rank();
  // As [groups, batch, positions..., filters] and [groups, kernel..., channels, filters].
  const Value rows = move_axis(move_axis(split_groups(convert(dy, w.dtype()), 1, how.groups), 2, rank), 1, 0);
  const Value columns = move_axis(move_axis(split_groups(w, 0, how.groups), 2, rank), 1, rank);
  const Value product = contract(rows, columns, 1, 1);
  const Value windows = merge_groups(move_axis(move_axis(product, product.rank() - 1, 2), 0, 1), 1);
  std::vector<Affine> axes = identity_axes(windows.rank());
  axes.resize(rank);
  Shape shape = {dy.dim(0), windows.dim(1)};
  for (size_t i = 0; i < space.size(); ++i) {
    shape.push_back(space[i]);
    axes[2 + i] = Affine::along(windows.rank(), 2 + i, how.windows[i].stride, -how.pads[i].before);
    axes[2 + i].strides[rank + i] = how.windows[i].dilation;
  }
  return autodiff::view_adjoint(windows, axes, shape);
}

// Folding stores a value for each tap of each window, and dilating multiplies by the zeros between the windows.
// With few filters in a group, a value costs more to store than the zeros of a small stride do.
bool folds_windows(const Convolution& how, int64_t filters) {
  constexpr int64_t kMostOverlap = 16;
  int64_t taps = 1;
  int64_t strides = 1;
  for (const Window& window : how.windows) {
    taps *= window.size;
    strides *= std::min(window.stride, kMaxElements / strides);
  }
  return strides > (filters < 4 * how.groups ? 4 : 1) && taps / strides <= kMostOverlap * strides;
}

// Failing a fold, a convolution of the dilated gradient with the flipped kernel, whose channels and filters change
// places.
Value input_gradient(Value dy, Value w, const Convolution& how, const Shape& space) {
  if (element_count(space) == 0) return {};  // The convolution saw only padding.
  if (folds_windows(how, w.dim(0))) return folded_windows(dy, w, how, space);
  Value spread = convert(dy, w.dtype());
  Value kernel = merge_groups(move_axis(split_groups(w, 0, how.groups), 2, 1), 0);
  Convolution back = how;
  for (size_t i = 0; i < space.size(); ++i) {
    spread = dilate(spread, 2 + i, std::exchange(back.windows[i].stride, 1));
    kernel = flip(kernel, 2 + i);
    const int64_t reach = how.windows[i].span() - 1;
    const int64_t before = reach - how.pads[i].before;
    back.pads[i] = {before, space[i] + reach - before - spread.shape()[2 + i]};
  }
  return convolve(spread, kernel, {}, back);
}

std::vector<Value> convolution_gradients(const GradientRequest& request, const Convolution& how) {
  const Value x = request.inputs[0];
  return {request.needed[0] ? input_gradient(request.gradient, request.inputs[1], how, space_of(x)) : Value(),
          weight_gradient(x, request.gradient, how)};
}

Value add_bias(Value y, Value bias) { return bias ? y + along_channels(y, "b", bias) : y; }

void check_kernel(Value w, int64_t groups) {
  if (groups < 1 || groups > kMaxElements / std::max<int64_t>(w.dim(1), 1) || w.dim(0) % groups != 0) {
    fail("{} groups do not divide the first axis of w {}", groups, format_shape(w.shape()));
  }
  if (element_count(space_of(w)) == 0) fail("w {} has an empty kernel", format_shape(w.shape()));
}

Convolution read_convolution(OpCall& call, size_t rank) {
  require_rank(call[0], "x", rank + 1, rank + 2);
  require_rank(call[1], "w", rank + 2, rank + 2);
  const std::vector<int64_t> strides = call.integers("stride", rank, 1);
  const std::vector<int64_t> dilations = call.integers("dilation", rank, 1);
  Convolution how{{}, call.integer("groups")};
  const Json padding = call.attribute("padding");
  const std::string named = padding.is_string() ? padding.as_string() : "";
  for (size_t i = 0; i < rank; ++i) {
    how.windows.push_back({call[1].shape()[2 + i], strides[i], dilations[i]});
    if (named == "same") {
      if (strides[i] != 1) fail("padding 'same' needs a stride of 1");
      const int64_t reach = how.windows[i].span() - 1;
      how.pads.push_back({reach / 2, reach - reach / 2});
    } else {
      const int64_t amount = named == "valid" ? 0 : call.integers("padding", rank, 0)[i];
      how.pads.push_back({amount, amount});
    }
  }
  return how;
}

Value build_convolution(OpCall& call, Value x, const Convolution& how) { return convolve(x, call[1], call[2], how); }

Value build_transposed(OpCall& call, Value y, const Convolution& how) {
  Shape space = call.integers("output_padding", how.windows.size(), 0);
  for (size_t i = 0; i < space.size(); ++i) {
    const Window& window = how.windows[i];
    if (space[i] >= std::max(window.stride, window.dilation)) {
      fail("output_padding must be smaller than the stride or the dilation");
    }
    space[i] += (y.shape()[2 + i] - 1) * window.stride + window.span() - how.pads[i].before - how.pads[i].after;
    if (space[i] < 1) fail("the padding leaves an output of size {}", space[i]);
  }
  return convolve_transposed(y, call[1], call[2], how, space);
}

Op convolution_op(std::string name, size_t rank, Value (*build)(OpCall&, Value, const Convolution&),
                  std::string_view summary, std::vector<Attribute> attributes = {}) {
  attributes.insert(
      attributes.begin(),
      {{"stride", Integers, "1"}, {"padding", Integers, "0"}, {"dilation", Integers, "1"}, {"groups", Integer, "1"}});
  return {std::move(name), "x, w, b?", std::move(attributes), Typing::Float, summary, [=](OpCall& call) {
            const Convolution how = read_convolution(call, rank);
            // As in PyTorch, x may leave out its batch axis.
            if (call[0].rank() == rank + 2) return build(call, call[0], how);
            return squeeze(build(call, unsqueeze(call[0], 0), how), {0});
          }};
}

}  // namespace

Value convolve(Value x, Value w, Value bias, const Convolution& how) {
  check_kernel(w, how.groups);
  if (x.dim(1) != w.dim(1) * how.groups) {
    fail("x {} has {} channels, but w {} in {} group(s) takes {}", format_shape(x.shape()), x.dim(1),
         format_shape(w.shape()), how.groups, w.dim(1) * how.groups);
  }
  const auto rule = [how](const GradientRequest& request) { return convolution_gradients(request, how); };
  return add_bias(with_gradient(correlate(x, w, how), {x, w}, rule), bias);
}

Value convolve_transposed(Value y, Value w, Value bias, const Convolution& how, const Shape& space) {
  check_kernel(w, how.groups);
  if (y.dim(1) != w.dim(0)) {
    fail("x {} has {} channels, but w {} takes {}", format_shape(y.shape()), y.dim(1), format_shape(w.shape()),
         w.dim(0));
  }
  if (element_count(space) == 0) fail("the output would be empty: {}", format_shape(space));
  return add_bias(input_gradient(y, w, how, space), bias);
}

std::vector<Op> convolution_ops() {
  const Attribute extra = {"output_padding", Integers, "0"};
  return {
      convolution_op("conv1d", 1, build_convolution,
                     "x[batch, channels, length] with w[filters, channels / groups, kernel]."),
      convolution_op("conv2d", 2, build_convolution,
                     R"(x in NCHW with w[filters, channels / groups, height, width]. Padding may be "same".)"),
      convolution_op("conv3d", 3, build_convolution,
                     "x[batch, channels, depth, height, width] with w[filters, channels / groups, kernel...]."),
      convolution_op("conv_transpose1d", 1, build_transposed,
                     "The adjoint of conv1d, with w[channels, filters / groups, kernel].", {extra}),
      convolution_op("conv_transpose2d", 2, build_transposed,
                     "The adjoint of conv2d, with w[channels, filters / groups, height, width].", {extra}),
  };
}

}  // namespace gradc
