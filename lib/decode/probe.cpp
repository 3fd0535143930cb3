#include "decode/probe.h"

#include <algorithm>

#include "runtime/call_program.h"
#include "runtime/device_pool.h"
#include "support/error.h"

namespace gradc::decode {
namespace {

// A param's file is opened as the graph is built, to find its format. An input's is not.
Model with_params_as_inputs(Model model) {
  for (TensorDecl& tensor : model.tensors) {
    if (tensor.role == Role::Param) tensor.role = Role::Input;
  }
  return model;
}

}  // namespace

Probe::Probe(Model model, const Dims& dims)
    : model_(std::make_shared<const Model>(with_params_as_inputs(std::move(model)))), variables_(model_, 0) {
  for (const auto& [name, size] : dims) variables_.bind(name, size);
  DevicePool devices;
  built_ = build_call(*model_, variables_, {.advances_state = false}, {}, 0, devices.evaluator());
  for (size_t i = 0; i < built_.signature.outputs.size(); ++i) ids_[built_.signature.outputs[i]] = program().outputs[i];
}

std::vector<bool> Probe::readers_of(const std::vector<std::string>& tensors) const {
  std::vector<bool> reads(graph().size());
  for (NodeId id = 0; id < graph().size(); ++id) {
    const Node& node = graph()[id];
    const auto* input = node.as<prim::Input>();
    reads[id] = input != nullptr ? std::ranges::count(tensors, program().slots[input->slot].name) > 0
                                 : std::ranges::any_of(data_args(node), [&](NodeId arg) { return bool{reads[arg]}; });
  }
  return reads;
}

std::vector<Tensor> Probe::values(const std::vector<std::string>& names, const reference::Given& given) {
  const auto supply = [&](NodeId id) -> std::optional<reference::Array> {
    if (std::optional<reference::Array> own = given ? given(id) : std::nullopt) return own;
    const auto* input = graph()[id].as<prim::Input>();
    if (input == nullptr) return std::nullopt;
    return reference::Array(variables_.read(built_.signature.variables[input->slot]));
  };
  std::vector<NodeId> wanted;
  for (const std::string& name : names) wanted.push_back(id_of(name));
  const reference::Evaluation evaluation = reference::evaluate(graph(), wanted, supply, true);
  if (const std::optional<NodeId> check = evaluation.failed_check)
    fail("node {}: {}", graph().describe(graph()[*check].origin), describe_failure(graph(), *check));
  std::vector<Tensor> tensors;
  for (const reference::Array& value : evaluation.values) tensors.push_back(value.rounded());
  return tensors;
}

}  // namespace gradc::decode
