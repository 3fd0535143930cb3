#include "diagnose/uncompiled_call.h"

#include "compiler/passes.h"

namespace gradc::diagnose {

UncompiledCall::UncompiledCall(Runner& runner, const CheckedCall& checked) {
  const Step& step = runner.trial().steps[checked.call];
  CallProgram built = runner.session().program(step);
  with_fused_kernels = built.program.graph;
  // As outputs for the while, they lead to what replaces them.
  std::vector<NodeId>& outputs = built.program.outputs;
  const size_t own_outputs = outputs.size();
  for (NodeId id = 0; id < with_fused_kernels.size(); ++id) {
    if (with_fused_kernels[id].is<prim::Decomposable>()) outputs.push_back(id);
  }
  program = compiler::decompose(built.program);
  for (size_t i = own_outputs; i < outputs.size(); ++i) decomposed[outputs[i]] = program.outputs[i];
  program.outputs.resize(own_outputs);
  first_gradient = built.signature.outputs.size();
  end_of_gradients = first_gradient + built.signature.gradients.size();
  matmul_precision = step.call.options.matmul_precision;
  const Program& compiled = checked.plan.program;
  for (const auto& [id, value] : checked.slots)
    slots[compiled.slots[compiled.graph[id].as<prim::Input>()->slot].name] = value;
}

reference::Given UncompiledCall::inputs() const {
  return [this](NodeId id) -> std::optional<reference::Array> {
    const Node& node = program.graph[id];
    if (!node.is<prim::Input>()) return std::nullopt;
    const auto found = slots.find(program.slots[node.as<prim::Input>()->slot].name);
    // A slot that the compiler found no use for was never sent, and any value will do.
    return found != slots.end() ? reference::Array(found->second) : reference::Array(node.dtype, node.shape);
  };
}

}  // namespace gradc::diagnose
