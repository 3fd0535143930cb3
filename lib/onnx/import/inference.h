// What is known of a value while a model is imported, and so before any dimension is bound. It holds at every size.
//
// It decides which op a node is written as: "div" needs floats, and "layer_norm" its last axis. Where it is missing,
// the operator's own op decides once shapes are known. To infer more for an operator that is already supported changes
// the nodes that a model imports as, by which its checkpoints know it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "onnx/file/small_types.h"
#include "tensor/tensor.h"

namespace gradc::onnx {

class Translation;

struct ValueInfo {
  std::optional<DType> dtype{};
  std::optional<size_t> rank{};
  bool is_matrix = false;          // It has two axes or more, though how many may be unknown.
  std::optional<int64_t> width{};  // The size of the last axis.
  std::optional<Shape> shape{};    // Of a stored tensor.
  std::optional<Tensor> value{};   // Of a small constant.
  bool is_literal = false;         // It is no initialiser, so nobody will miss its name.
  // What the dtype stands for. Unlike the rest, this is always known.
  const SmallType* small_type = nullptr;

  bool has_type_of(const ValueInfo& other) const { return dtype == other.dtype && small_type == other.small_type; }
  bool is_float() const { return dtype && gradc::is_float(*dtype); }
  std::optional<double> scalar() const { return value && rank == 0 ? std::optional(value->at(0).real) : std::nullopt; }
  bool is_last_axis(int64_t axis) const { return axis == -1 || (rank && axis == static_cast<int64_t>(*rank) - 1); }
  // Whether it is stored, and has one number for each feature along a last axis.
  bool is_feature_vector() const { return shape && shape->size() == 1 && shape->front() > 1; }
};

// Adds to what is known of a node's first result, `y`, whose dtype is already there. The node is still the file's.
using Inference = std::function<void(const Translation& t, ValueInfo& y)>;

void same_rank(const Translation& t, ValueInfo& y);  // As the first input's.
void same_shape(const Translation& t, ValueInfo& y);
void broadcast_shape(const Translation& t, ValueInfo& y);  // Of all the inputs.

int64_t sliced_length(int64_t length, int64_t start, int64_t end);  // Of Python's x[start:end].

// For each of the node's outputs, as its operator's row says.
std::vector<ValueInfo> infer_results(const Translation& t);

}  // namespace gradc::onnx
