// A command's graph, flags and steps as one model, which can be edited and saved alone.
#include "fuzz/shrink.h"

#include <functional>
#include <unordered_set>

#include "fuzz/model_edits.h"
#include "model/tensor_spec.h"
#include "support/error.h"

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
  const MatmulPrecision precision = call.options.matmul_precision;
  add(precision != MatmulPrecision::F32, "matmul_precision", std::string(name_of(precision)));
  add(step.find("device") != nullptr, "release", true);
  return step;
}

// Each step with its files where they can be read, and what it resumes as a `set`. The calls are made as far as the
// last one that writes a file, since a later step may read that.
void for_each_located(const Case& model, SessionOptions options, const std::vector<Step>& steps,
                      const std::function<void(size_t index, Step located)>& visit) {
  size_t calls = 0;
  for (size_t i = 0; i + 1 < steps.size(); ++i) calls = steps[i].writes_files() ? i + 1 : calls;
  options.device = "cpu";
  options.print = nullptr;
  Session session(std::make_shared<const Model>(model), std::make_shared<DevicePool>(), std::move(options));
  for (size_t i = 0; i < steps.size(); ++i) {
    visit(i, session.with_resumed_values(steps[i]));
    Step step = steps[i];
    step.device.reset();
    try {
      if (i < calls) session.call(step);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::SystemFailure) throw;  // Any other may be the failure that is to be shrunk.
    }
  }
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
  std::vector<Step> parsed;
  for (const auto& [step, folder] : steps) {
    result.steps.push_back(with_flags(step, call));
    for (std::string& name : requested_outputs(model, parsed.emplace_back(parse_step(step, folder, call)).call)) {
      if (outputs.empty()) result.outputs.clear();
      if (outputs.insert(name).second) result.outputs.push_back(std::move(name));
    }
  }
  erase_from_steps(result, {"about", "device", "outputs", "expect", "rtol", "atol", "out", "save", "checkpoint",
                            "resume", "set", "rebind"});
  prune(result);

  for (TensorDecl& tensor : result.tensors) {
    const bool is_made = std::holds_alternative<source::None>(tensor.source) ||
                         std::holds_alternative<source::Number>(tensor.source) ||
                         (std::holds_alternative<source::Random>(tensor.source) && session.seed == 0);
    if (values.host_value(tensor.name) || !is_made) tensor.source = source::Data{values.read(tensor.name)};
  }
  const auto is_pruned = [&](const auto& supply) { return !result.symbols.contains(supply.first); };
  for_each_located(model, session, parsed, [&](size_t index, Step step) {
    std::erase_if(step.set, is_pruned);
    std::erase_if(step.rebind, is_pruned);
    NamedSpecs supplies = step.set;
    supplies.insert(supplies.end(), step.rebind.begin(), step.rebind.end());
    values.bind(supplies);
    for (const auto& [key, given] : {std::pair{"set", &step.set}, {"rebind", &step.rebind}}) {
      Json::Object members;
      for (const auto& supply : *given) members.emplace_back(supply.first, tensor_to_json(values.read(supply.first)));
      if (!members.empty()) result.steps[index].set(key, std::move(members));
    }
  });
  return result;
}

}  // namespace gradc::fuzz
