// A model while it is imported, with what is known of each value before any dimension is bound.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/model.h"
#include "onnx/file/file.h"
#include "onnx/import/inference.h"

namespace gradc::onnx {

class ModelBuilder {
 public:
  const ValueInfo& info(const Argument& argument) const { return entry(argument).info; }
  // The node whose first result this is, or null.
  const NodeDecl* producer(const Argument& argument) const { return entry(argument).producer; }
  TensorDecl* tensor(const Argument& argument) { return entry(argument).tensor; }
  // The file's tensor, if this is one that no input can replace. Or null.
  const StoredTensor* stored(const Argument& argument) const { return entry(argument).stored; }

  void reserve(const std::string& name) { entries_[name]; }
  std::string fresh_name(const std::string& wanted);

  void add(TensorDecl declared, bool is_literal);
  // `declared` takes its source from `stored`, which must outlive the builder.
  void add(TensorDecl declared, const StoredTensor& stored, bool is_literal);
  void note_type(const std::string& name, int64_t type) { entries_[name].info.small_type = small_type(type); }
  void drop_if_unread(const Argument& tensor) { entries_[tensor.name].is_replaced = true; }
  void add(NodeDecl node, const std::vector<ValueInfo>& results = {});
  // For a body: its inputs are no tensors of the model, and its nodes are added and then taken.
  void describe(const std::string& name, ValueInfo info) { entries_[name].info = std::move(info); }
  size_t node_count() const { return nodes_.size(); }
  std::vector<NodeDecl> take_nodes_from(size_t first);
  // Without `keeps_dead_nodes`, drops the nodes and literals that no output or state needs.
  Model finish(Model model, bool keeps_dead_nodes) &&;

  // The params of block_weights.h, by what each was made from.
  std::map<std::string, std::optional<Argument>> repacked;

 private:
  struct Entry {
    ValueInfo info{};
    const NodeDecl* producer = nullptr;
    TensorDecl* tensor = nullptr;
    const StoredTensor* stored = nullptr;
    bool is_replaced = false;
    int copies = 0;  // How many names were made from this one.
  };
  const Entry& entry(const Argument& argument) const;
  void settle_tensors(Model& model) const;

  std::unordered_map<std::string, Entry> entries_;
  std::deque<TensorDecl> tensors_;
  std::deque<NodeDecl> nodes_;
};

}  // namespace gradc::onnx
