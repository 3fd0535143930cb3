// ONNX's convolutions and pools, of any rank, over x[batch, channels, space...].
#include <algorithm>

#include "autodiff/gradients.h"
#include "onnx/operators/support.h"

namespace gradc::onnx {
namespace {

Shape space_of(Value x) {
  require_rank(x, "x", 3);
  return part_of(x.shape(), 2);
}

struct Sliding {
  std::vector<Window> windows;
  std::vector<Padding> pads;
};

Padding split_padding(int64_t total, bool more_after) {
  total = std::max<int64_t>(total, 0);
  const int64_t before = more_after ? total / 2 : total - total / 2;
  return {before, total - before};
}

// The windows and pads as the attributes spell them out.
Sliding read_stated(OpCall& call, const Shape& kernel) {
  const size_t rank = kernel.size();
  const std::vector<int64_t> strides = call.integers("strides", rank, 1);
  const std::vector<int64_t> dilations = call.integers("dilations", rank, 1);
  const std::vector<int64_t> pads = call.integers("pads", 2 * rank, 0);
  Sliding sliding;
  for (size_t i = 0; i < rank; ++i) {
    if (kernel[i] < 1 || kernel[i] > INT32_MAX) fail("a kernel cannot have shape {}", format_shape(kernel));
    sliding.windows.push_back({kernel[i], strides[i], dilations[i]});
    sliding.pads.push_back({pads[i], pads[rank + i]});
  }
  return sliding;
}

Sliding read_sliding(OpCall& call, const Shape& space, const Shape& kernel) {
  Sliding sliding = read_stated(call, kernel);
  const std::string automatic = call.choice("auto_pad");
  for (size_t i = 0; i < space.size() && automatic != "NOTSET"; ++i) {
    const Window& window = sliding.windows[i];
    const int64_t missing = (ceil_div(space[i], window.stride) - 1) * window.stride + window.span() - space[i];
    sliding.pads[i] = automatic == "VALID" ? Padding{} : split_padding(missing, automatic == "SAME_UPPER");
  }
  return sliding;
}

Shape kernel_of(OpCall& call, Value x, Value w) {
  require_rank(w, "w", x.rank(), x.rank());
  if (call.has("kernel_shape") && call.integers("kernel_shape") != space_of(w)) {
    fail("kernel_shape is {}, but w is {}", format_shape(call.integers("kernel_shape")), w.type());
  }
  return space_of(w);
}

Convolution as_convolution(const Sliding& sliding, int64_t groups) {
  Convolution how{{}, {}, sliding.pads, groups};
  for (const Window& window : sliding.windows) {
    how.strides.push_back(window.stride);
    how.dilations.push_back(window.dilation);
  }
  return how;
}

// The size of an axis that `positions` windows cover, with its padding.
int64_t covered(int64_t positions, const Window& window) {
  return element_count(Shape{std::max<int64_t>(positions - 1, 0), window.stride}) + window.span();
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
  return convolve_transposed(call[0], call[1], call[2], as_convolution(sliding, call.integer("group")), space);
}

struct Pool : Sliding {
  std::vector<Padding> overhang;  // What ceil_mode adds for a last window that sticks out.
  std::vector<Padding> all_pads;
};

Pool read_pool(OpCall& call) {
  const Shape space = space_of(call[0]);
  Pool pool{read_sliding(call, space, call.integers("kernel_shape", space.size(), 1)), {}, {}};
  for (size_t i = 0; i < space.size(); ++i) {
    const int64_t stride = pool.windows[i].stride;
    const auto [before, after] = pool.pads[i];
    const int64_t room = before + space[i] + after - pool.windows[i].span();
    const int64_t last_start = round_up(std::max<int64_t>(room, 0), stride);
    const bool sticks_out = call.flag("ceil_mode") && last_start < before + space[i] && room > -stride;
    pool.overhang.push_back({0, sticks_out ? last_start - room : 0});
    pool.all_pads.push_back({before, after + pool.overhang.back().after});
  }
  return pool;
}

Results build_max_pool(OpCall& call) {
  const Value x = call[0];
  const Pool pool = read_pool(call);
  const Value y = convert(max_pool(x, pool.windows, pool.all_pads), x.dtype());
  if (call.wanted_results() == 1) return y;

  Axes stored = all_axes(x);
  if (call.flag("storage_order")) std::reverse(stored.begin() + 2, stored.end());
  const Value numbering =
      permute(reshape(iota(call.graph(), DType::I64, x.size()), permute(x, stored).shape()), stored);
  const Value numbers = unfold(pad(numbering, pool.all_pads, Scalar::of_integer(-1)), pool.windows);
  const Value patches = unfold(pad(x, pool.all_pads, identity_of(Function::Max, x.dtype())), pool.windows);
  const Axes axes = axes_from(patches, x.rank());
  const Value place = flat_positions(patches, axes);
  const Value is_peak = (equal(patches, reduce(Function::Max, patches, axes)) | is_nan(patches)) & (numbers >= 0);
  const Value first = reduce(Function::Min, where(is_peak, place, INT32_MAX), axes);
  return {y, squeeze(sum(where(equal(place, first), numbers, 0), axes), axes)};
}

Value build_average_pool(OpCall& call) {
  const Pool pool = read_pool(call);
  const Scalar one = Scalar::of_integer(1);
  const Value ones = fill(call.graph(), compute_type(call[0].dtype()), space_of(call[0]), one);
  const Value counted = pad(ones, pool.pads, call.flag("count_include_pad") ? one : Scalar{});
  return sum_pool(call[0], pool.windows, pool.all_pads) / sum_pool(counted, pool.windows, pool.overhang);
}

Value build_lp_pool(OpCall& call) {
  const Pool pool = read_pool(call);
  const double p = call.number("p");
  return norm_root(sum_pool(pow(abs(call[0]), p), pool.windows, pool.all_pads), p);
}

Axes space_axes(Value x) {
  require_rank(x, "x", 3);
  return axes_from(x, 2);
}

// As in any max pool, the gradient goes to the first of a tie.
Value build_global_max_pool(OpCall& call) {
  const Value x = call[0];
  const Axes axes = space_axes(x);
  const Value peak = reduce(Function::Max, x, axes);
  return with_gradient(peak, {x}, [=](const GradientRequest& request) {
    return std::vector{where(equal(flat_positions(x, axes), position_of(x, peak, axes)), request.gradient, 0)};
  });
}

Value build_max_unpool(OpCall& call) {
  const Value x = call[0];
  require_shape(call[1], "indices", x.shape());
  Shape shape = integer_settings(call, "output_shape");
  if (shape.empty()) {
    const Sliding sliding = read_stated(call, call.integers("kernel_shape", space_of(x).size(), 1));
    shape = x.shape();
    for (size_t i = 0; i < sliding.pads.size(); ++i) {
      shape[2 + i] = covered(shape[2 + i], sliding.windows[i]) - sliding.pads[i].before - sliding.pads[i].after;
    }
  }
  const Value zeros = fill(call.graph(), x.dtype(), {element_count(shape)}, {});
  const Value index = checked_index(reshape(call[1], {x.size()}), zeros.size());
  return reshape(scatter(zeros, index, reshape(x, {x.size()}), 0, "none"), shape);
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
  Value blocks = unfold(pad(image, sliding.pads), sliding.windows);
  for (size_t i = 0; i < space.size(); ++i) blocks = move_axis(blocks, 2, blocks.rank() - 1);
  return gradients(blocks, widen(reshape(columns, blocks.shape())), {image}, true)[0];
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
  const Value y = x.size() == 0 ? x : convolve(whole, call[1], call[2], {{1}, {dilation}, {{}}, x.dim(1)});
  return {call.choice("activation") == "none" ? y : silu(y), slice(whole, 2, x.dim(2), past[2])};
}

Attribute auto_pad() { return one_of("auto_pad", R"("NOTSET")", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}); }

std::vector<Attribute> sliding_attributes(std::vector<Attribute> own) {
  own.insert(own.end(), {{"strides", Integers, "1"}, {"dilations", Integers, "1"}, {"pads", Integers, "0"}});
  return own;
}

std::vector<Attribute> pool_attributes(Attribute own) {
  return sliding_attributes({{"kernel_shape", Integers, "", true}, auto_pad(), {"ceil_mode", Flag, "0"}, own});
}

}  // namespace

Convolution read_convolution(OpCall& call, Value x, Value w) {
  const Shape space = space_of(x);
  return as_convolution(read_sliding(call, space, kernel_of(call, x, w)), call.integer("group"));
}

std::vector<Attribute> convolution_attributes() {
  return sliding_attributes({{"kernel_shape", Integers}, auto_pad(), {"group", Integer, "1"}});
}

std::vector<Op> window_rows() {
  std::vector<Attribute> transposed = convolution_attributes();
  transposed.insert(transposed.end(), {{"output_padding", Integers, "0"}, {"output_shape", Integers}});
  const Attribute p = {"p", Number, "2"};
  return {
      row("Conv", "x, w, b?", convolution_attributes(), Float,
          [](OpCall& call) { return convolve(call[0], call[1], call[2], read_convolution(call, call[0], call[1])); }),
      row("ConvTranspose", "x, w, b?", transposed, Float, build_conv_transpose),
      row("CausalConvWithState", "x, w, b?, past_state?",
          {one_of("activation", R"("none")", {"none", "silu", "swish"}), {"dilation", Integer, "1"}}, Float,
          build_causal_conv),
      row("MaxPool", "x", pool_attributes({"storage_order", Flag, "0"}), AsBuilt, build_max_pool),
      row("AveragePool", "x", pool_attributes({"count_include_pad", Flag, "0"}), Float, build_average_pool),
      row("LpPool", "x", pool_attributes(p), Float, build_lp_pool),
      row("GlobalAveragePool", "x", {}, Float, [](OpCall& call) { return mean(call[0], space_axes(call[0])); }),
      row("GlobalMaxPool", "x", {}, Float, build_global_max_pool),
      row("GlobalLpPool", "x", {p}, Float,
          [](OpCall& call) {
            return norm_root(sum(pow(abs(call[0]), call.number("p")), space_axes(call[0])), call.number("p"));
          }),
      row("MaxUnpool", "x, indices:index, output_shape?:index",
          sliding_attributes({{"kernel_shape", Integers, "", true}, {"output_shape", Integers}}), Same,
          build_max_unpool),
      row("Col2Im", "x, image_shape?:index, block_shape?:index",
          sliding_attributes({{"image_shape", Integers}, {"block_shape", Integers}}), Float, build_col2im),
  };
}

}  // namespace gradc::onnx
