#include "runtime/exported_values.h"

#include "backends/reference/interpreter.h"
#include "load/load.h"
#include "model/elaborate.h"
#include "model/shape_fit.h"
#include "support/error.h"

namespace gradc {

ExportedValues::ExportedValues(const std::shared_ptr<const Model>& model, const SessionOptions& options)
    : model_(*model), variables_(model, options.seed, options.tables) {
  check_ops(*model, find_op);
  variables_.start(options.dims, options.supplied);
  for (size_t i = 0; i < model_.tensors.size(); ++i) {
    if (has_any_shape(model_.tensors[i]) && has_value(model_.tensors[i])) variables_.read(i);
    model_.tensors[i] = *variables_[i].declared;
  }
}

bool ExportedValues::has_value(const TensorDecl& declared) {
  const Variable& variable = variables_[declared.name];
  return variable.host || variable.source || !std::holds_alternative<source::None>(declared.source);
}

Tensor ExportedValues::read(const TensorDecl& declared) {
  const size_t index = variables_.index_of(declared.name);
  const bool is_new = !variables_[index].host;
  Tensor value = variables_.read(index);
  if (is_new && declared.role == Role::Param) variables_[index].host.reset();
  return value;
}

std::optional<BlockFormat> ExportedValues::format(const TensorDecl& declared) {
  if (declared.role != Role::Param) return std::nullopt;
  return variables_.settle_format(variables_.index_of(declared.name), resolve_extents(declared.shape, dims()), false);
}

std::vector<Tensor> ExportedValues::evaluate(const Graph& graph, const std::vector<NodeId>& wanted,
                                             const std::function<std::optional<Tensor>(NodeId)>& given) {
  const auto as_array = [&](NodeId id) {
    const std::optional<Tensor> value = given(id);
    return value ? std::optional(reference::Array(*value)) : std::nullopt;
  };
  const reference::Evaluation evaluation = reference::evaluate(graph, wanted, as_array, true);
  if (evaluation.failed_check) fail("{}", describe_failure(graph, *evaluation.failed_check));
  std::vector<Tensor> values;
  for (const reference::Array& value : evaluation.values) values.push_back(value.rounded());
  return values;
}

}  // namespace gradc
