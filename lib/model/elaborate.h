// From a user's named nodes to primitives, for one binding of the dimensions.
#pragma once

#include <string>
#include <vector>

#include <map>
#include <memory>
#include "model/model.h"
#include "ops/op_call.h"

namespace gradc {

using FindOp = const Op& (*)(std::string_view name);

// What ops see of the outside, and the values of the model's tensors.
class ModelEnvironment : public Environment {
 public:
  virtual Value tensor(const TensorDecl& declared) = 0;
};

// Checks every node's op, argument count and attribute names, whether or not a call will need it.
void check_ops(const Model& model, FindOp find_op);

class Elaborator {
 public:
  // Fills graph.sources with the model's tensors and then its nodes. A body's nodes follow when it is first built.
  Elaborator(const Model& model, FindOp find_op, Graph& graph, ModelEnvironment& environment);

  // Builds only the nodes that `names` need. Each name gets a node of its own, even if it equals another.
  std::vector<Value> values(const std::vector<std::string>& names);
  Value value(const std::string& name) { return values({name})[0]; }

 private:
  // For a body, whose tensors have these values.
  Elaborator(const Model& body, const Elaborator& outer, ModelEnvironment& environment, std::vector<Value> tensors);

  void add_sources();
  std::vector<Subgraph> bodies_of(const NodeDecl& node);
  std::vector<size_t> unbuilt_nodes(const std::vector<std::string>& names) const;
  Value built(const Symbol& symbol);
  std::vector<Value> arguments(const Op& op, const NodeDecl& node, std::optional<DType>& operand_dtype);
  NodeDecl taken_branch(NodeDecl node);
  void build_node(size_t index, const NodeDecl& node);

  const Model& model_;
  FindOp find_op_;
  Graph& graph_;
  ModelEnvironment& environment_;
  std::vector<Value> tensors_;
  std::vector<std::vector<Value>> nodes_;
  // Of the nodes of each model, in graph.sources. Bodies share it, since one may be built many times.
  std::shared_ptr<std::map<const Model*, size_t>> first_sources_;
};

}  // namespace gradc
