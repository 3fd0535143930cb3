// A model built at one size, to learn of its values. It needs no device, and reads no weight that it can avoid.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/reference/interpreter.h"
#include "runtime/variables.h"

namespace gradc::decode {

class Probe {
 public:
  // It builds the model's outputs, and knows of no other names.
  Probe(Model model, const Dims& dims);

  const Program& program() const { return built_.program; }
  const Graph& graph() const { return program().graph; }
  NodeId id_of(const std::string& name) const { return ids_.at(name); }
  const Node& operator[](const std::string& name) const { return graph()[id_of(name)]; }

  // For each primitive, whether its elements depend on those of these tensors.
  std::vector<bool> readers_of(const std::vector<std::string>& tensors) const;

  // Computed by the reference from the tensors' sources, or from what `given` supplies.
  std::vector<Tensor> values(const std::vector<std::string>& names, const reference::Given& given = {});

 private:
  std::shared_ptr<const Model> model_;
  Variables variables_;
  CallProgram built_;
  std::unordered_map<std::string, NodeId> ids_;
};

}  // namespace gradc::decode
