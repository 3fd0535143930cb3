// What holds of a node's results at every size of the model's dimensions. An operator with no case here proves nothing
// but its dtype.
#include <algorithm>
#include <cmath>

#include "onnx/import/model_builder.h"

namespace gradc::onnx {
namespace {

class Inference {
 public:
  Inference(const FileNode& node, const ModelBuilder& builder) : node_(node), builder_(builder) {}

  std::vector<ValueInfo> results() const {
    ValueInfo first{.dtype = dtype(), .rank = rank(), .width = width()};
    first.is_matrix = first.rank >= 2 || keeps_matrices();
    if (first.rank > kMaxRank) first.rank.reset();  // It will be refused, and a chain could double it each time.
    if (first.width > kMaxElements) first.width.reset();
    first.value = is({"Identity"}) ? input(0).value : scalar(first);
    first.is_literal = first.value && input(0).is_literal;
    std::vector<ValueInfo> all(node_.outputs.size(), is({"Split"}) ? first : ValueInfo{});
    all[0] = first;
    return all;
  }

 private:
  bool is(std::initializer_list<std::string_view> ops) const { return std::ranges::count(ops, node_.op) > 0; }
  const ValueInfo& input(size_t index) const {
    return builder_.info(named(index < node_.inputs.size() ? node_.inputs[index] : ""));
  }
  int64_t integer(std::string_view name, int64_t fallback) const {
    const Json* given = node_.attributes.find(name);
    return given != nullptr ? given->as_integer() : fallback;
  }
  // How many axes the attribute, or else the second input, lists.
  std::optional<size_t> axis_count() const {
    const Json* axes = node_.attributes.find("axes");
    if (axes != nullptr) return axes->as_array().size();
    return input(1).value ? std::optional<size_t>(input(1).value->size()) : std::nullopt;
  }

  bool keeps_shape() const {
    return is({"Identity", "Cast", "CastLike", "Dropout", "Neg", "Not", "Sqrt", "Reciprocal", "Erf", "Tanh", "Sigmoid",
               "Relu", "Gelu", "Sin", "Cos", "IsNaN", "Softmax", "LayerNormalization", "BatchNormalization"});
  }
  bool broadcasts() const {
    return is({"Add", "Sub", "Mul", "Div", "Pow", "Where", "And", "Or", "Equal", "Less", "LessOrEqual", "Greater",
               "GreaterOrEqual"});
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
    if (is({"CastLike", "Where", "If", "RMSNormalization", "SimplifiedLayerNormalization", "DequantizeLinear"})) {
      return input(1).dtype;
    }
    if (is({"OneHot"})) return input(2).dtype;
    if (is({"QuantizeLinear", "DynamicQuantizeLinear", "QLinearMatMul", "QLinearConv"})) return std::nullopt;
    return input(0).dtype;
  }

  std::optional<size_t> rank() const {
    const std::optional<size_t> given = input(0).rank;
    if (keeps_shape() || is({"Slice", "Split", "Conv", "MaxPool"})) return given;
    if (broadcasts()) return highest_rank(0);
    if (is({"MatMul"})) return highest_rank(2);
    if (is({"Shape"})) return 1;
    if (is({"Flatten"})) return 2;
    if (is({"Gemm"})) return given;
    if (is({"Concat"})) return given ? given : input(1).rank;
    if (is({"Reshape"})) return input(1).width;
    if (is({"ConstantOfShape"})) return input(0).width;
    if (const Json* perm = is({"Transpose"}) ? node_.attributes.find("perm") : nullptr) return perm->as_array().size();
    if (!given) return std::nullopt;
    if (is({"Expand"}) && input(1).width) return std::max<size_t>(*given, *input(1).width);
    if (is({"Unsqueeze"}) && axis_count()) return *given + *axis_count();
    if (is({"Squeeze"}) && axis_count() > 0 && axis_count() <= given) return *given - *axis_count();
    if (is({"Gather"}) && given > 0 && input(1).rank) return *given + *input(1).rank - 1;
    return is({"ReduceMean"}) && integer("keepdims", 1) != 0 ? given : std::nullopt;
  }

  bool keeps_matrices() const {
    if (is({"MatMul"})) return input(0).is_matrix && input(1).is_matrix;
    if (!broadcasts() && !is({"Concat"})) return (keeps_shape() || is({"Slice", "Expand"})) && input(0).is_matrix;
    return std::ranges::any_of(node_.inputs,
                               [&](const std::string& name) { return builder_.info(named(name)).is_matrix; });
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

  // This follows a network's features, and the lengths of the lists that become shapes.
  std::optional<int64_t> width() const {
    if (keeps_shape()) return input(0).width;
    if (broadcasts()) return broadcast_width();
    if (is({"MatMul"}) && input(1).rank >= 2) return input(1).width;
    if (is({"Gather"}) && input(0).rank >= 2 && integer("axis", 0) == 0) return input(0).width;
    if (is({"Unsqueeze"}) && input(0).rank == 0) return 1;
    if (is({"Shape"}) && input(0).rank)
      return part_width(static_cast<int64_t>(*input(0).rank), integer("start", 0), integer("end", INT64_MAX));
    if (is({"Slice"})) return slice_width();
    if (is({"Concat"}) && input(0).is_last_axis(integer("axis", 0))) return total_width();
    if (!is({"Reshape"}) || !input(1).value || input(1).value->size() == 0) return std::nullopt;
    const int64_t last = input(1).value->integers().back();
    if (last > 0) return last;
    const bool flattens = last == -1 && input(1).value->size() == 1;
    if (flattens && input(0).rank == 0) return 1;
    return flattens && input(0).rank == 1 ? input(0).width : std::nullopt;
  }

  static int64_t part_width(int64_t width, int64_t start, int64_t end) {
    const auto inside = [&](int64_t at) { return std::clamp<int64_t>(at < 0 ? at + width : at, 0, width); };
    return std::max<int64_t>(inside(end) - inside(start), 0);
  }

  // Of a list, with no steps.
  std::optional<int64_t> slice_width() const {
    const auto is_single = [](const ValueInfo& bound) { return bound.value && bound.value->size() == 1; };
    if (input(0).rank != 1 || !input(0).width || node_.inputs.size() > 4 || !is_single(input(1)) ||
        !is_single(input(2))) {
      return std::nullopt;
    }
    return part_width(*input(0).width, input(1).value->at(0).integer, input(2).value->at(0).integer);
  }

  // Any operand that is not 1 wide decides it.
  std::optional<int64_t> broadcast_width() const {
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      if (input(i).width.value_or(1) != 1) return input(i).width;
    }
    return std::nullopt;
  }

  std::optional<int64_t> total_width() const {
    int64_t total = 0;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      if (!input(i).width || total > kMaxElements) return std::nullopt;
      total += *input(i).width;
    }
    return total;
  }

  // Exporters leave scales as little sums, such as Cast(Sqrt(0.125)).
  std::optional<Tensor> scalar(const ValueInfo& result) const {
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
  const ModelBuilder& builder_;
};

}  // namespace

std::vector<ValueInfo> infer_facts(const FileNode& node, const ModelBuilder& builder) {
  return Inference(node, builder).results();
}

}  // namespace gradc::onnx
