// Dtypes, ranks and scalar values, as far as they follow without sizes.
#include <algorithm>
#include <cmath>

#include "formats/onnx/draft.h"

namespace gradc::onnx {
namespace {

class Inference {
 public:
  Inference(const FileNode& node, const Draft& draft) : node_(node), draft_(draft) {}

  std::vector<Facts> results() const {
    Facts first{.dtype = dtype(), .rank = rank()};
    first.value = is({"Identity"}) ? input(0).value : scalar(first);
    first.is_literal = first.value && input(0).is_literal;
    std::vector<Facts> all(node_.outputs.size(), is({"Split"}) ? first : Facts{});
    all[0] = first;
    return all;
  }

 private:
  bool is(std::initializer_list<std::string_view> ops) const { return std::ranges::count(ops, node_.op) > 0; }
  const Facts& input(size_t index) const {
    return draft_.facts(named(index < node_.inputs.size() ? node_.inputs[index] : ""));
  }

  std::optional<DType> dtype() const {
    for (const std::string_view name : {"to", "dtype", "output_dtype", "output_datatype"}) {
      if (const Json* stated = node_.attributes.find(name)) return dtype_of(stated->as_integer());
    }
    if (is({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"})) return DType::Bool;
    if (is({"Shape", "Size", "ArgMax", "ArgMin", "NonZero"})) return DType::I64;
    if (is({"MatMulInteger", "ConvInteger"})) return DType::I32;
    if (is({"ConstantOfShape"}) && node_.value) return dtype_of(node_.value->type);
    if (is({"ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow"})) return DType::F32;
    if (is({"CastLike", "Where", "If", "RMSNormalization", "DequantizeLinear"})) return input(1).dtype;
    if (is({"OneHot"})) return input(2).dtype;
    if (is({"QuantizeLinear", "DynamicQuantizeLinear", "QLinearMatMul", "QLinearConv"})) return std::nullopt;
    return input(0).dtype;
  }

  std::optional<size_t> rank() const {
    if (const Json* perm = is({"Transpose"}) ? node_.attributes.find("perm") : nullptr) return perm->as_array().size();
    if (is({"Gemm", "Flatten"})) return 2;
    if (is({"Reshape"}) && input(1).value) return input(1).value->size();
    if (is({"Gather"}) && input(0).rank > 0 && input(1).rank) {
      return std::min(*input(0).rank + *input(1).rank - 1, kMaxRank + 1);  // A chain of them could double it each time.
    }
    if (is({"Add", "Sub", "Mul", "Div", "Pow", "Where"})) return highest_rank(0);
    if (is({"MatMul"})) return highest_rank(2);
    if (is({"Concat"}) && !input(0).rank) return input(1).rank;
    const Json* keeps_axes = node_.attributes.find("keepdims");
    const bool keeps_rank =
        is({"Identity", "Cast", "CastLike", "Concat", "Slice", "Split", "Dropout", "Sqrt", "Reciprocal", "Erf", "Tanh",
            "Sigmoid", "Relu", "Gelu", "Softmax", "LayerNormalization", "BatchNormalization", "Conv", "MaxPool"}) ||
        (is({"ReduceMean"}) && (keeps_axes == nullptr || keeps_axes->as_integer() != 0));
    return keeps_rank ? input(0).rank : std::nullopt;
  }

  // Of the inputs, if each is known to have at least `lowest`.
  std::optional<size_t> highest_rank(size_t lowest) const {
    size_t highest = 0;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      if (!input(i).rank || *input(i).rank < lowest) return std::nullopt;
      highest = std::max(highest, *input(i).rank);
    }
    return highest;
  }

  // Exporters leave scales as little sums, such as Cast(Sqrt(0.125)).
  std::optional<Tensor> scalar(const Facts& result) const {
    if (result.rank != 0 || !result.is_float() || !input(0).value) return std::nullopt;
    const auto of = [&](double value) { return Tensor::filled(*result.dtype, {}, Scalar::of_real(value)); };
    const double a = input(0).value->at(0).real;
    if (is({"Cast", "CastLike"})) return of(a);
    if (is({"Sqrt"})) return of(std::sqrt(a));
    if (is({"Reciprocal"})) return of(1 / a);
    if (!is({"Mul", "Div"}) || !input(1).value) return std::nullopt;
    const double b = input(1).value->at(0).real;
    return of(is({"Mul"}) ? a * b : a / b);
  }

  const FileNode& node_;
  const Draft& draft_;
};

}  // namespace

std::vector<Facts> infer_facts(const FileNode& node, const Draft& draft) { return Inference(node, draft).results(); }

}  // namespace gradc::onnx
