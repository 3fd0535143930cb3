// A command's graph, flags and steps as one model, which can be edited and saved alone.
#include "fuzz/shrink.h"

#include <unordered_set>

#include "fuzz/model_edits.h"
#include "model/tensor_spec.h"

namespace gradc::fuzz {
namespace {

// The flags that differ from a step's defaults, as keys under the step's own.
Json with_flags(Json step, const Call& call) {
  const auto add = [&](bool differs, std::string_view key, Json value) {
    if (differs && step.find(key) == nullptr) step.set(key, std::move(value));
  };
  add(call.grad, "grad", true);
  add(call.training.has_value(), "training", call.training.value_or(false));
  add(call.eager, "eager", true);
  add(!call.options.fuse, "fuse", false);
  add(!call.options.reuse, "reuse", false);
  add(call.options.half_products, "matmul_precision", "f16");
  add(step.find("device") != nullptr, "release", true);
  return step;
}

}  // namespace

Case self_contained(const Case& model, const SessionOptions& session, const Call& call,
                    const std::vector<std::pair<Json, std::filesystem::path>>& steps) {
  Case result = model;
  Session values(std::make_shared<const Model>(model), std::make_shared<DevicePool>(),
                 {.device = "ref", .seed = session.seed, .dims = session.dims, .supplied = session.supplied});
  result.dims = values.dims();
  for (TensorDecl& tensor : result.tensors) tensor.shape = values.declaration(tensor.name).shape;
  result.devices.clear();
  result.steps.clear();
  std::unordered_set<std::string> outputs;
  for (const auto& [step, folder] : steps) {
    result.steps.push_back(with_flags(step, call));
    for (std::string& name : requested_outputs(model, parse_step(step, folder, call).call)) {
      if (outputs.empty()) result.outputs.clear();
      if (outputs.insert(name).second) result.outputs.push_back(std::move(name));
    }
  }
  erase_from_steps(result, {"about", "device", "outputs", "expect", "rtol", "atol"});
  prune(result);

  for (TensorDecl& tensor : result.tensors) {
    const bool is_made = std::holds_alternative<source::None>(tensor.source) ||
                         std::holds_alternative<source::Number>(tensor.source) ||
                         (std::holds_alternative<source::Random>(tensor.source) && session.seed == 0);
    if (values.host_value(tensor.name) || !is_made) tensor.source = source::Data{values.read(tensor.name)};
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step step = parse_step(result.steps[i], steps[i].second, {});
    NamedSpecs supplies = step.set;
    supplies.insert(supplies.end(), step.rebind.begin(), step.rebind.end());
    values.bind(supplies);
    for (auto& [key, supply] : result.steps[i].as_object()) {
      if (!is_supply_key(key)) continue;
      for (auto& [name, value] : supply.as_object()) value = tensor_to_json(values.read(name));
    }
  }
  return result;
}

}  // namespace gradc::fuzz
