#include "runtime/step_checkpoint.h"

#include <algorithm>
#include <cmath>

#include "runtime/saved_params.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr int64_t kFirstVersionWithSteps = 2;

std::vector<std::string> roots_in(const Json& record) {
  std::vector<std::string> roots;
  if (const Json* steps = record.find("steps"))
    std::ranges::transform(steps->at("roots").as_array(), std::back_inserter(roots), &Json::as_string);
  return roots;
}

void check_steps_graph(const SavedRun& saved, const Model& model) {
  const Json* steps = saved.record.find("steps");
  const std::vector<std::string> roots = roots_in(saved.record);
  const auto is_known = [&](const std::string& name) { return model.symbols.contains(name); };
  if (steps != nullptr && (!std::ranges::all_of(roots, is_known) ||
                           steps->at("graph").as_string() != graph_fingerprint(model, roots, kFirstVersionWithSteps))) {
    fail_other_nodes(model);
  }
  for (const auto& [name, value] : saved.fed) {
    const TensorDecl* input = model.find_input(name);
    if (input != nullptr && input->dtype == value.dtype()) continue;
    fail("the checkpoint is from another graph: {} has no {} input {}", printable(model.path.native()),
         name_of(value.dtype()), in_quotes(name));
  }
}

bool has_only_finite_values(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!std::isfinite(tensor.at(i).real)) return false;
  }
  return true;
}

}  // namespace

void Lineage::note(const Step& step) {
  if (step.call.loss && step.update) roots.insert(*step.call.loss);
  for (const auto& fed : step.call.feed) roots.insert(fed.second);
}

NamedTensors learned_values(const Model& model, Variables& variables) {
  NamedTensors values;
  for (size_t index = 0; index < model.tensors.size(); ++index) {
    const TensorDecl& declared = model.tensors[index];
    if (!is_learned(declared)) continue;
    const Tensor& value = values.emplace_back(declared.name, variables.read(index)).second;
    if (declared.role == Role::Param && variables[index].has_been_written && !has_only_finite_values(value)) {
      throw Error(ErrorKind::Mismatch,
                  fmt::format("param {} is not finite after an update, so nothing is saved", in_quotes(declared.name)));
    }
  }
  return values;
}

SavedRun checkpoint_of(const Model& model, uint64_t seed, Variables& variables, const Lineage& lineage) {
  SavedRun saved = *lineage.resumed;
  if (saved.record.find("layout") == nullptr) saved.record.set("layout", Json::Object{{"seed", std::to_string(seed)}});
  if (!lineage.roots.empty()) {
    const std::vector<std::string> roots(lineage.roots.begin(), lineage.roots.end());
    saved.record.set("steps", Json::Object{{"roots", Json::Array(roots.begin(), roots.end())},
                                           {"graph", graph_fingerprint(model, roots, kFirstVersionWithSteps)}});
  }
  saved.learned = learned_values(model, variables);
  for (size_t index = 0; index < model.tensors.size(); ++index) {
    const TensorDecl& declared = *variables[index].declared;
    if (declared.role != Role::Input || !variables[index].has_been_written) continue;
    // No call can read one that a dimension has left behind.
    if (Tensor value = variables.read(index); value.shape() == resolve_extents(declared.shape, variables.dims()))
      saved.fed.emplace_back(declared.name, std::move(value));
  }
  saved.hidden = variables.read_hidden();
  saved.headings = variables.headings();
  return saved;
}

SavedRun read_step_checkpoint(const std::filesystem::path& path, const Model& model, uint64_t seed, const Dims& fixed) {
  SavedRun saved = read_checkpoint(path, model, fixed, graph_fingerprints(model));
  within(printable(path.native()), [&] {
    check_steps_graph(saved, model);
    const std::string was = printable(saved.record.at("layout").at("seed").as_string());
    if (was == std::to_string(seed)) return;
    fail("the checkpoint is from another run: the seed was {}, and is now {}{}", was, seed,
         hint("; give {} {}, or start anew from its params with {}", Option::Seed, was, Option::Params));
  });
  for (NamedTensors* group : {&saved.learned, &saved.fed, &saved.hidden, &saved.others}) {
    for (auto& member : *group) member.second = own_copy(member.second);
  }
  return saved;
}

NamedSpecs supplies_in(const SavedRun& saved) {
  NamedTensors values = saved.learned;
  values.insert(values.end(), saved.fed.begin(), saved.fed.end());
  return as_supplies(values);
}

bool resume_steps(const SavedRun& saved, Variables& variables, Lineage& lineage) {
  variables.adopt_headings(saved.headings);
  variables.supply(supplies_in(saved));
  for (const auto& fed : saved.fed) variables[fed.first].note_written();
  const std::vector<std::string> roots = roots_in(saved.record);
  lineage = {{roots.begin(), roots.end()},
             std::make_shared<const SavedRun>(SavedRun{.record = saved.record, .others = saved.others})};
  return !variables.replace_hidden(saved.hidden);
}

}  // namespace gradc
