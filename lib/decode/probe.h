// A model built at one size, to learn of its values. It needs no device, and reads no weight that it can avoid.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "backends/reference/interpreter.h"
#include "model/elaborate.h"

namespace gradc::decode {

// What stands in for one of the model's tensors: a constant, or with only a shape, data of which nothing is known.
using StandIns = std::map<std::string, std::variant<Shape, Tensor>>;

class Probe : private ModelEnvironment {
 public:
  // The model must outlive it.
  Probe(const Model& model, Dims dims, const std::vector<std::string>& outputs, StandIns stand_ins);
  Probe(const Probe&) = delete;

  const Program& program() const { return program_; }
  const Graph& graph() const { return program_.graph; }

  // Whether the outputs needed it. The rest are for such a name.
  bool has(const std::string& name) const { return ids_.contains(name); }
  NodeId id_of(const std::string& name) const { return ids_.at(name); }
  const Node& operator[](const std::string& name) const { return graph()[id_of(name)]; }
  bool reads_data(const std::string& name) const { return reads_data_[id_of(name)]; }
  // Whether the outputs are computed from its elements, and not just shaped by them.
  bool feeds_outputs(const std::string& name) const { return feeds_outputs_[id_of(name)]; }

  // Fails if it needs data that `given` does not supply.
  reference::Array evaluate(const std::string& name, const reference::Given& given = {});
  // Fails on an index that is out of range whatever the data are.
  void check_indices();

 private:
  const Dims& dims() const override { return dims_; }
  bool training() const override { return false; }
  uint64_t seed() const override { return 0; }
  Value random_counter() override;
  Value tensor(const TensorDecl& declared) override;
  Tensor known(Value x) override;
  Value load(const std::filesystem::path& path, const std::string& name) override;
  void print(const std::string& name, Value x) override;

  Tensor value_of(const TensorDecl& declared) const;
  std::vector<reference::Array> evaluate(const std::vector<NodeId>& ids, const reference::Given& given, bool rounds);

  const Model& model_;
  Dims dims_;
  StandIns stand_ins_;
  Program program_;
  std::unordered_map<std::string, NodeId> ids_;
  std::unordered_map<NodeId, reference::Array> known_;
  std::vector<bool> reads_data_;
  std::vector<bool> feeds_outputs_;
};

}  // namespace gradc::decode
