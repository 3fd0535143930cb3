// Takes a parsed model on to primitives and gradients, since that is where attributes and shapes are first believed.
#pragma once

#include <algorithm>

#include "autodiff/gradients.h"
#include "backends/reference/interpreter.h"
#include "harness.h"
#include "load/load.h"
#include "model/elaborate.h"
#include "model/realize.h"

namespace gradc {

constexpr int64_t kLargestComputed = 1 << 12;  // In elements. Shapes may be of any size, but values take time.

class SmallWorld : public ModelEnvironment {
 public:
  SmallWorld(const Model& model, Program& program, bool training)
      : model_(model), program_(program), training_(training) {}

  const Dims& dims() const override { return model_.dims; }
  bool training() const override { return training_; }
  uint64_t seed() const override { return 0; }

  Value tensor(const TensorDecl& declared) override {
    const Shape shape = resolve_extents(declared.shape, dims());
    if (element_count(shape) > kLargestComputed || std::holds_alternative<source::None>(declared.source)) {
      return input(declared.dtype, shape);
    }
    DimBinder binder{dims()};
    for (const auto& dim : dims()) binder.fixed_by[dim.first] = "this call";
    const Tensor values = realize({.source = declared.source}, declared, binder, 0);
    return declared.role == Role::Constant ? constant(program_.graph, values) : input(declared.dtype, shape);
  }

  Value random_counter() override { return input(DType::I32, {}); }

  // Every input is ones.
  Tensor known(Value x) override {
    const auto given = [&](NodeId id) -> std::optional<reference::Array> {
      const Node& node = program_.graph[id];
      if (node.size() > kLargestComputed) fail("too large to compute here");
      if (!node.is<prim::Input>()) return std::nullopt;
      return reference::Array(Tensor::filled(node.dtype, node.shape, Scalar::of_integer(1)));
    };
    const reference::Evaluation evaluation = reference::evaluate(program_.graph, {x.id()}, given, true);
    if (evaluation.failed_check) fail("an index is out of range");
    return evaluation.values[0].rounded();
  }

  Value load(const std::filesystem::path& /*path*/, const std::string& /*name*/) override { fail("no files here"); }
  void print(const std::string& /*name*/, Value /*x*/) override {}

 private:
  Value input(DType dtype, const Shape& shape) {
    program_.slots.push_back({"", dtype, shape});
    return {program_.graph, program_.graph.add(prim::Input{program_.slots.size() - 1}, {}, dtype, shape)};
  }

  const Model& model_;
  Program& program_;
  bool training_;
};

// Builds the outputs, and the gradients of the last with respect to every float that is not a constant.
inline void elaborate_with_gradients(const Model& model, bool training) {
  Program program;
  SmallWorld world(model, program, training);
  allow_bad_input([&] {
    check_ops(model, find_op);
    Elaborator elaborator(model, find_op, program.graph, world);
    std::vector<Value> outputs = elaborator.values(model.outputs);
    if (model.loss) outputs.push_back(elaborator.value(*model.loss));
    std::vector<Value> inputs;
    for (const TensorDecl& tensor : model.tensors) {
      if (tensor.role != Role::Constant && is_float(tensor.dtype)) inputs.push_back(elaborator.value(tensor.name));
    }
    if (!outputs.empty() && is_float(outputs.back().dtype())) {
      autodiff::gradients(outputs.back(), zeros_like(widen(outputs.back())), inputs, false);
    }
    verify_program(program);
  });
}

}  // namespace gradc
