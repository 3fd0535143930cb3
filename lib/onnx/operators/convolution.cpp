// ONNX's convolutions, and Col2Im.
#include <algorithm>

#include "autodiff/gradients.h"
#include "onnx/operators/families.h"
#include "onnx/operators/named_activations.h"
#include "onnx/operators/sliding.h"

namespace gradc::onnx {
namespace {

Value build_conv(OpCall& call) { return convolve(call[0], call[1], call[2], read_convolution(call, call[0], call[1])); }

Value build_fused_conv(OpCall& call) {
  Value y = build_conv(call);
  if (call[3]) {
    require_shape(call[3], "z", y.shape());
    y = y + call[3];
  }
  if (!call.has("activation")) return y;
  const std::vector<double> given = real_settings(call, "activation_params");
  const auto setting = [&](size_t i) { return i < given.size() ? std::optional(given[i]) : std::nullopt; };
  return activation_named(call.text("activation"))(y, setting(0), setting(1));
}

void translate_conv(Translation& t) {
  const std::optional<Shape>& weights = t.input(1).shape;
  if (!weights || weights->size() < 3 || weights->size() > 4) return;
  const Shape kernel = part_of(*weights, 2);
  if (t.integers("kernel_shape", kernel) != kernel || !take_even_sliding(t, kernel.size())) return;
  t.set_compactly("dilation", t.integers("dilations", {1}));
  t.rename("group", "groups");
  t.drop({"dilations", "kernel_shape"});
  t.become(fmt::format("conv{}d", kernel.size()));
}

Value build_conv_transpose(OpCall& call) {
  const Shape positions = space_of(call[0]);
  Sliding sliding = read_stated(call, kernel_of(call, call[0], call[1]));
  const std::string automatic = call.choice("auto_pad");
  const std::vector<int64_t> extra = call.integers("output_padding", positions.size(), 0);
  Shape space = call.has("output_shape") ? call.integers("output_shape") : Shape(positions.size());
  if (space.size() == positions.size() + 2) space = part_of(space, 2);
  require_count("output_shape", space.size(), positions.size());
  for (size_t i = 0; i < space.size(); ++i) {
    const int64_t full = covered(positions[i], sliding.windows[i]) + extra[i];
    if (call.has("output_shape") || automatic.starts_with("SAME")) {
      if (!call.has("output_shape")) space[i] = std::min(positions[i] * sliding.windows[i].stride, full);
      sliding.pads[i] = split_padding(full - space[i], automatic == "SAME_UPPER");
    } else {
      space[i] = full - sliding.pads[i].before - sliding.pads[i].after;
    }
    if (space[i] < 1) fail("the padding leaves an output of size {}", space[i]);
  }
  return convolve_transposed(call[0], call[1], call[2], {sliding, call.integer("group")}, space);
}

// A depthwise convolution over the past and x. The second result is the past for the next call.
Results build_causal_conv(OpCall& call) {
  const Value x = call[0];
  require_rank(x, "x", 3, 3);
  require_rank(call[1], "w", 3, 3);
  require_shape(call[1], "w", {x.dim(1), 1, std::max<int64_t>(call[1].dim(2), 1)});
  const int64_t dilation = call.integers("dilation", 1, 1)[0];
  const Shape past = {x.dim(0), x.dim(1), element_count(Shape{call[1].dim(2) - 1, dilation})};
  if (call[3]) require_shape(call[3], "past_state", past);
  const Value whole = concat({call[3] ? call[3] : fill(call.graph(), x.dtype(), past, {}), x}, 2);
  const Sliding sliding{{Window{call[1].dim(2), 1, dilation}}, {Padding{}}};
  const Value y = x.size() == 0 ? x : convolve(whole, call[1], call[2], {sliding, x.dim(1)});
  return {call.choice("activation") == "none" ? y : silu(y), slice(whole, 2, x.dim(2), past[2])};
}

// The adjoint of cutting an image into blocks.
Value build_col2im(OpCall& call) {
  const Value columns = call[0];
  require_rank(columns, "x", 3, 3);
  const Shape space = integer_settings(call, "image_shape");
  const Shape block = integer_settings(call, "block_shape");
  require_count("block_shape", block.size(), space.size());
  const Sliding sliding = read_stated(call, block);
  const Shape leading = {columns.dim(0), columns.dim(1) / element_count(block)};
  const Value image = alias(fill(call.graph(), columns.dtype(), joined({leading, space}), {}));
  Value blocks = sliding.over(image);
  for (size_t i = 0; i < space.size(); ++i) blocks = move_axis(blocks, 2, blocks.rank() - 1);
  return autodiff::gradients(blocks, widen(reshape(columns, blocks.shape())), {image}, true)[0];
}

}  // namespace

std::vector<Operator> convolution_rows() {
  std::vector<Attribute> transposed = convolution_attributes();
  transposed.insert(transposed.end(), {{"output_padding", Integers, "0"}, {"output_shape", Integers}});
  std::vector<Attribute> fused = convolution_attributes();
  fused.insert(fused.end(), {{"activation", Text}, {"activation_params", Numbers}});
  return {
      row("Conv", "x, w, b?", convolution_attributes(), Float, build_conv)
          .imports_as("conv2d", translate_conv)
          .infers(same_rank),
      row("com.microsoft.FusedConv", "x, w, b?, z?", fused, Float, build_fused_conv).infers(same_rank),
      row("ConvTranspose", "x, w, b?", transposed, Float, build_conv_transpose),
      row("CausalConvWithState", "x, w, b?, past_state?",
          {one_of("activation", R"("none")", {"none", "silu", "swish"}), {"dilation", Integer, "1"}}, Float,
          build_causal_conv),
      row("Col2Im", "x, image_shape?:index, block_shape?:index",
          sliding_attributes({{"image_shape", Integers}, {"block_shape", Integers}}), Float, build_col2im),
  };
}

}  // namespace gradc::onnx
