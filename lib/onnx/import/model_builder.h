// A model while it is imported, with what is known of each value before any dimension is bound.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "onnx/file/file.h"

namespace gradc::onnx {

// Each fact is proven for every size of the dimensions. They only make a graph read better or reach a tuned kernel:
// where one is missing, the general row is used.
struct ValueInfo {
  std::optional<DType> dtype{};
  std::optional<size_t> rank{};
  bool is_matrix = false;          // It has two axes or more, though how many may be unknown.
  std::optional<int64_t> width{};  // The size of the last axis.
  std::optional<Shape> shape{};    // Of a stored tensor.
  std::optional<Tensor> value{};   // Of a small constant.
  bool is_literal = false;         // It is no initialiser, so nobody will miss its name.

  bool is_float() const { return dtype && gradc::is_float(*dtype); }
  bool is_last_axis(int64_t axis) const { return axis == -1 || (rank && axis == static_cast<int64_t>(*rank) - 1); }
  // Whether it is stored, and has one number for each feature along a last axis.
  bool is_feature_vector() const { return shape && shape->size() == 1 && shape->front() > 1; }
};

Argument named(std::string name);
Argument number(double value);

class ModelBuilder {
 public:
  const ValueInfo& info(const Argument& argument) const;
  // The node whose first result this is, or null.
  const NodeDecl* producer(const Argument& argument) const;
  TensorDecl* tensor(const Argument& argument);

  void reserve(const std::string& name) { entries_[name]; }
  std::string fresh_name(const std::string& wanted);

  void add(TensorDecl declared, bool is_literal);
  void add(NodeDecl node, const std::vector<ValueInfo>& results = {});
  // Without `keeps_dead_nodes`, drops the nodes and literals that no output or state needs.
  Model finish(Model model, bool keeps_dead_nodes) &&;

 private:
  struct Entry {
    ValueInfo info{};
    const NodeDecl* producer = nullptr;
    TensorDecl* tensor = nullptr;
    int copies = 0;  // How many names were made from this one.
  };
  const Entry& entry(const Argument& argument) const;

  std::unordered_map<std::string, Entry> entries_;
  std::deque<TensorDecl> tensors_;
  std::deque<NodeDecl> nodes_;
};

// What follows from a node's operator and inputs, for each of its outputs.
std::vector<ValueInfo> infer_facts(const FileNode& node, const ModelBuilder& builder);

}  // namespace gradc::onnx
