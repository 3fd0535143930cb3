#include "onnx/operators/sliding.h"

#include <algorithm>

#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

Attribute auto_pad() { return one_of("auto_pad", R"("NOTSET")", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}); }

}  // namespace

std::vector<Attribute> sliding_attributes(std::vector<Attribute> own) {
  own.insert(own.end(), {{"strides", Integers, "1"}, {"dilations", Integers, "1"}, {"pads", Integers, "0"}});
  return own;
}

std::vector<Attribute> pool_attributes(Attribute own) {
  return sliding_attributes({{"kernel_shape", Integers, "", true}, auto_pad(), {"ceil_mode", Flag, "0"}, own});
}

std::vector<Attribute> convolution_attributes() {
  return sliding_attributes({{"kernel_shape", Integers}, auto_pad(), {"group", Integer, "1"}});
}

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

Convolution read_convolution(OpCall& call, Value x, Value w) {
  const Shape space = space_of(x);
  return {read_sliding(call, space, kernel_of(call, x, w)), call.integer("group")};
}

Padding split_padding(int64_t total, bool more_after) {
  total = std::max<int64_t>(total, 0);
  const int64_t before = more_after ? total / 2 : total - total / 2;
  return {before, total - before};
}

int64_t covered(int64_t positions, const Window& window) {
  return element_count(Shape{std::max<int64_t>(positions - 1, 0), window.stride}) + window.span();
}

bool take_even_sliding(Translation& t, size_t rank) {
  const std::vector<int64_t> pads = t.integers("pads", std::vector<int64_t>(2 * rank));
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  if (t.text("auto_pad") != "NOTSET" || pads.size() != 2 * rank || !std::equal(middle, pads.end(), pads.begin())) {
    return false;
  }
  t.set_compactly("stride", t.integers("strides", {1}));
  t.set_compactly("padding", {middle, pads.end()});
  t.drop({"auto_pad", "strides", "pads"});
  return true;
}

}  // namespace gradc::onnx
