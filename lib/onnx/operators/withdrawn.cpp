// The experimental operators that ONNX withdrew at opset 10. Models from the converters of that time still use them.
#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

Value build_image_scaler(OpCall& call) {
  const Value y = call[0] * call.number("scale");
  const std::vector<double> bias = real_settings(call, "bias");
  if (bias.empty()) return y;
  require_rank(y, "x", 2);
  return y + along_channels(y, "bias", constant(call.graph(), Tensor::of_reals(y.dtype(), {std::ssize(bias)}, bias)));
}

// The border is left, top, right and bottom. `scale`, a height and a width, replaces the last two.
Value build_crop(OpCall& call) {
  const Value x = call[0];
  require_rank(x, "x", 4, 4);
  const std::vector<int64_t> border = call.integers("border", 4, 0);
  const Shape room = {x.dim(2) - border[1], x.dim(3) - border[0]};
  const Shape kept = call.has("scale") ? call.integers("scale", 2, 0) : Shape{room[0] - border[3], room[1] - border[2]};
  if (kept[0] < 0 || kept[1] < 0 || kept[0] > room[0] || kept[1] > room[1]) fail("the crop does not fit {}", x.type());
  return slice(slice(x, 2, border[1], kept[0]), 3, border[0], kept[1]);
}

}  // namespace

std::vector<Operator> withdrawn_rows() {
  const Attribute scale = {"scale", Number, "1"};
  const std::vector<Attribute> both = {{"alpha", Number, "", true}, {"beta", Number, "", true}};
  return {
      row("Affine", "x", {{"alpha", Number, "1"}, {"beta", Number, "0"}}, Float,
          [](OpCall& call) { return affine(call[0], call.number("alpha"), call.number("beta")); }),
      row("Crop", "x", {{"border", Integers, "", true}, {"scale", Integers}}, Same, build_crop),
      row("DynamicSlice").imports_as("onnx.Slice"),
      row("ImageScaler", "x", {scale, {"bias", Numbers}}, Float, build_image_scaler),
      row("ParametricSoftplus", "x", both, Float,
          [](OpCall& call) { return call.number("alpha") * softplus(call.number("beta") * call[0]); }),
      row("Scale", "x", {scale}, Float, [](OpCall& call) { return call[0] * call.number("scale"); }),
      row("ScaledTanh", "x", both, Float,
          [](OpCall& call) { return scaled_tanh(call[0], call.number("alpha"), call.number("beta")); }),
  };
}

}  // namespace gradc::onnx
