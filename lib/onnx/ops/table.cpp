#include "onnx/ops/table.h"

#include <algorithm>

#include "onnx/ops/support.h"

namespace gradc::onnx {

const std::vector<Op>& rows() {
  static const std::vector<Op> all = [] {
    std::vector<Op> joined;
    for (const auto family :
         {elementwise_rows, movement_rows, generator_rows, index_rows, reduction_rows, product_rows, window_rows,
          normalise_rows, loss_rows, attention_rows, resample_rows, recurrent_rows, quantise_rows, withdrawn_rows}) {
      std::ranges::move(family(), std::back_inserter(joined));
    }
    std::ranges::sort(joined, {}, &Op::name);
    return joined;
  }();
  return all;
}

const Op* find_row(std::string_view name) {
  const auto found = std::ranges::lower_bound(rows(), name, std::less<>(), &Op::name);
  return found != rows().end() && found->name == name ? &*found : nullptr;
}

std::vector<std::string_view> choices_of(std::string_view op, std::string_view attribute) {
  struct Choices {
    std::string_view op;  // Empty for any.
    std::string_view attribute;
    std::vector<std::string_view> values;
  };
  static const std::vector<Choices> all = {
      {"BitShift", "direction", {"LEFT", "RIGHT"}},
      {"DepthToSpace", "mode", {"DCR", "CRD"}},
      {"CausalConvWithState", "activation", {"none", "silu", "swish"}},
      {"GeGLU", "approximate", {"none", "tanh"}},
      {"SpaceToDepth", "mode", {"DCR", "CRD"}},
      {"SpelledAttention", "softmax", {"plain", "guarded"}},
      {"GridSample", "mode", {"nearest", "linear", "bilinear", "cubic", "bicubic"}},
      {"GridSample", "padding_mode", {"zeros", "border", "reflection"}},
      {"NegativeLogLikelihoodLoss", "reduction", {"none", "sum", "mean"}},
      {"SoftmaxCrossEntropyLoss", "reduction", {"none", "sum", "mean"}},
      {"Pad", "mode", {"constant", "reflect", "edge", "wrap"}},
      {"Resize", "mode", {"nearest", "linear", "cubic"}},
      {"Resize", "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"}},
      {"Resize", "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}},
      {"Resize",
       "coordinate_transformation_mode",
       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
        "tf_half_pixel_for_nn", "tf_crop_and_resize"}},
      {"TensorScatter", "mode", {"linear", "circular"}},
      {"",
       "activations",
       {"Sigmoid", "Tanh", "Relu", "Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh", "HardSigmoid", "Elu",
        "Softsign", "Softplus"}},
      {"", "auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}},
      {"", "direction", {"forward", "reverse", "bidirectional"}},
      {"", "reduction", {"none", "add", "mul", "max", "min", "mean"}},
  };
  if (!op.starts_with(kOpPrefix)) return {};
  op.remove_prefix(kOpPrefix.size());
  for (const Choices& choices : all) {
    if (choices.attribute == attribute && (choices.op.empty() || choices.op == op)) return choices.values;
  }
  return {};
}

}  // namespace gradc::onnx
