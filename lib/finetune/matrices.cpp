#include "finetune/matrices.h"

#include <algorithm>
#include <array>
#include <utility>

#include "support/error.h"
#include "support/text.h"
#include "tensor/block_format.h"

namespace gradc::finetune {
namespace {

constexpr std::array<std::string_view, 11> kMultiplyingOps = {"linear",
                                                              "matmul",
                                                              "einsum",
                                                              "lstm",
                                                              "gru",
                                                              "onnx.Gemm",
                                                              "onnx.Einsum",
                                                              "onnx.com.microsoft.FusedMatMul",
                                                              "onnx.com.microsoft.FusedGemm",
                                                              "onnx.com.microsoft.Attention",
                                                              "onnx.com.microsoft.GemmFastGelu"};

// Nothing if a dimension decides it.
std::optional<double> literal(const NodeDecl& node, std::string_view attribute, double otherwise) {
  const Json* given = node.attributes.find(attribute);
  if (given == nullptr || given->is_null()) return otherwise;
  if (given->is_bool()) return given->as_bool() ? 1 : 0;
  return given->is_number() ? std::optional(given->as_number()) : std::nullopt;
}

DType dtype_attribute(const NodeDecl& node, DType otherwise, std::string_view attribute = "dtype") {
  const Json* given = node.attributes.find(attribute);
  return given != nullptr && given->is_string() ? parse_dtype(given->as_string()) : otherwise;
}

const TensorDecl* stored_argument(const NodeDecl& node, size_t index, const Model& model) {
  if (index >= node.args.size() || node.args[index].kind != Argument::Kind::Name) return nullptr;
  const Symbol& symbol = model.symbol(node.args[index].name);
  const TensorDecl* tensor = symbol.is_tensor ? &model.tensors[symbol.index] : nullptr;
  return tensor != nullptr && (tensor->role == Role::Param || tensor->role == Role::Constant) ? tensor : nullptr;
}

// Whether a transpose of a matrix swaps its axes.
std::optional<bool> swaps_axes(const NodeDecl& node) {
  const Json* order = node.attributes.find("perm");
  if (order == nullptr || order->is_null()) return true;
  if (!order->is_array() || order->as_array().size() != 2 || !order->as_array()[0].is_integer()) return std::nullopt;
  return order->as_array()[0].as_integer() % 2 != 0;
}

}  // namespace

Matrices::Matrices(const Model& model) {
  for (const TensorDecl& tensor : model.tensors) {
    if (tensor.role == Role::Param && is_float(tensor.dtype) && tensor.shape.size() == 2)
      add({tensor.name, tensor.name, tensor.dtype, tensor.shape});
  }
  for (const NodeDecl& node : model.nodes) {
    within(place_of(node), [&] {
      add_dequantised(node, model);
      if (add_view(node)) return;
      note_reader(node);
      // A body has what it captures under the same names.
      for (const auto& body : node.bodies) for_each_node(*body, [&](const NodeDecl& inner) { note_reader(inner); });
    });
  }
}

void Matrices::add(const Matrix& matrix) {
  // Tied weights may be dequantised more than once.
  const auto [entry, is_new] = by_name_.emplace(matrix.name, matrices_.size());
  if (is_new) matrices_.push_back(matrix);
  if (matrices_[entry->second].shape == matrix.shape)
    views_.emplace(matrix.value, MatrixView{entry->second, matrix.dtype});
}

void Matrices::add_dequantised(const NodeDecl& node, const Model& model) {
  const TensorDecl* stored = stored_argument(node, 0, model);
  if (stored == nullptr || stored->shape.size() != 2) return;
  if (node.op == "onnx.DequantizeLinear") {
    const TensorDecl* scale = stored_argument(node, 1, model);
    if (scale != nullptr)
      add({stored->name, node.name, dtype_attribute(node, scale->dtype, "output_dtype"), stored->shape});
  }
  const Json* format = node.op == "dequantise" ? node.attributes.find("format") : nullptr;
  if (format == nullptr || std::ranges::any_of(stored->shape, is_named)) return;
  for (const BlockTraits& traits : all_block_formats()) {
    if (traits.name != format->as_string()) continue;
    const Shape shape = shape_of_elements(traits.format, resolve_extents(stored->shape, {}));
    add({stored->name, node.name, dtype_attribute(node, DType::F32), {shape.begin(), shape.end()}});
  }
}

bool Matrices::add_view(const NodeDecl& node) {
  const MatrixView* from = node.args.size() == 1 ? view(node.args[0]) : nullptr;
  if (from == nullptr) return false;
  MatrixView made = *from;
  if (node.op == "transpose" || node.op == "onnx.Transpose") {
    const std::optional<bool> swaps = swaps_axes(node);
    if (!swaps) return false;
    made.is_transposed = made.is_transposed != *swaps;
  } else if (node.op == "cast") {
    made.dtype = dtype_attribute(node, made.dtype);
    if (!is_float(made.dtype)) return false;
  } else if (node.op != "identity" && node.op != "onnx.Identity") {
    return false;
  }
  views_.emplace(node.name, made);
  return true;
}

void Matrices::note_reader(const NodeDecl& node) {
  const std::optional<Use> use = use_in(node);
  for (const Argument& argument : node.own_args()) {
    const MatrixView* read = view(argument);
    if (read == nullptr) continue;
    Matrix& matrix = matrices_[read->matrix];
    matrix.readers.push_back(node.name);
    matrix.is_looked_up |= node.op == "take";
    if (std::ranges::count(kMultiplyingOps, node.op) == 0 || std::exchange(matrix.is_multiplied, true)) continue;
    if (use && use->view == argument.name)
      matrix.has_inputs_first = (use->form == Use::Form::Times) != read->is_transposed;
  }
}

const Matrix* Matrices::find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? &matrices_[found->second] : nullptr;
}

const MatrixView* Matrices::view(const std::string& value) const {
  const auto found = views_.find(value);
  return found != views_.end() ? &found->second : nullptr;
}

const MatrixView* Matrices::view(const Argument& argument) const {
  return argument.kind == Argument::Kind::Name ? view(argument.name) : nullptr;
}

std::optional<Use> Matrices::use_in(const NodeDecl& node) const {
  using enum Use::Form;
  if (node.args.size() < 2) return std::nullopt;
  const auto of = [&](Use::Form form, size_t weights, double scale = 1) {
    return view(node.args[weights]) != nullptr
               ? std::optional(Use{form, node.args[weights].name, node.args[1 - weights], scale})
               : std::nullopt;
  };
  if (node.op == "linear") return of(TimesTransposed, 1);
  if (node.op == "matmul") return view(node.args[1]) != nullptr ? of(Times, 1) : of(TimesData, 0);
  if (node.op == "take" && literal(node, "axis", 0) == 0) return of(Rows, 0);
  if (node.op != "onnx.Gemm" || literal(node, "transA", 0) != 0) return std::nullopt;
  const std::optional<double> transposes = literal(node, "transB", 0);
  const std::optional<double> alpha = literal(node, "alpha", 1);
  return transposes && alpha ? of(*transposes != 0 ? TimesTransposed : Times, 1, *alpha) : std::nullopt;
}

}  // namespace gradc::finetune
