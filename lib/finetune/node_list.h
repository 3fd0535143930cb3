// Nodes that are about to join a model, under names that it does not use.
#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "model/model.h"

namespace gradc::finetune {

inline Argument named(std::string value) { return {.name = std::move(value)}; }
inline Argument number(double value) { return {.kind = Argument::Kind::Number, .number = Scalar::of_real(value)}; }

class NodeList {
 public:
  explicit NodeList(const Model& model);

  // The node's name gains a number if it is taken.
  Argument add(const std::string& name, std::string op, std::vector<Argument> args, Json::Object attributes = {});
  void join(Model& model) &&;

 private:
  std::unordered_set<std::string> taken_;
  std::vector<NodeDecl> nodes_;
};

}  // namespace gradc::finetune
