// Looking back from a new node through those that it reads, and replacing it: what the patterns share.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "onnx/import/model_builder.h"

namespace gradc::onnx {

struct Scaled {
  Argument x;
  double factor = 1;
};

class Matcher {
 public:
  Matcher(NodeDecl& root, ModelBuilder& builder) : root_(root), builder_(builder) {}

 protected:
  // Behind any nodes that change nothing.
  Argument origin(Argument x) const;
  bool same(const Argument& a, const Argument& b) const;
  const NodeDecl* made_by(const Argument& x, std::string_view op, size_t args) const;
  // A constant of one element, which broadcasts without effect against anything of `rank`.
  std::optional<double> scalar(const Argument& x, size_t rank = 0) const;
  // The two arguments, and the other way round if they commute. None for null.
  static std::vector<std::pair<Argument, Argument>> orders(const NodeDecl* node);
  std::optional<Scaled> scaled_once(const NodeDecl* node) const;
  // Behind multiplications by constants, but no further than `stop`.
  Scaled unscaled(const Argument& x, const Argument& stop = absent()) const;

  bool become(std::string op, std::vector<Argument> args, Json::Object attributes = {});
  // These are named after the root.
  Argument add_node(std::string_view role, std::string op, std::vector<Argument> args, Json::Object attributes = {});
  Argument add_constant(std::string_view role, const Tensor& value);

  NodeDecl& root_;
  ModelBuilder& builder_;
};

void recognise_attention(NodeDecl& product, ModelBuilder& builder);  // For a matmul.

}  // namespace gradc::onnx
