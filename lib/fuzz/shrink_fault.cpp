// Shrinks a graph on which two devices differ, into a regression case.
#include "fuzz/shrink.h"

#include <algorithm>

#include "model/tensor_spec.h"

namespace gradc::fuzz {
namespace {

// What stays the same in an error's message while a graph shrinks: its last clause, without the numbers.
std::string gist_of(const Error& error) {
  std::string text = error.what();
  if (const size_t colon = text.rfind(": "); colon != std::string::npos) text.erase(0, colon + 2);
  std::erase_if(text, [](char c) { return c >= '0' && c <= '9'; });
  return text;
}

void expect_reference(Case& model, const ShrinkOptions& options, const numerics::GivenTolerance& tolerance) {
  CallResult result;
  try {
    result = last_results(model, options, "ref", {});
  } catch (const Error&) {
    return;  // The case then only has to run.
  }
  Json expect = Json::Object{};
  for (const auto& [key, tensors] : {std::pair{"outputs", &result.outputs}, {"gradients", &result.gradients}}) {
    Json::Object members;
    for (const auto& [name, tensor] : *tensors) members.emplace_back(name, tensor_to_json(tensor));
    if (!members.empty()) expect.set(key, std::move(members));
  }
  if (model.steps.empty()) model.steps.emplace_back(Json::Object{});
  if (tolerance.rtol) model.steps.back().set("rtol", *tolerance.rtol);
  if (tolerance.atol) model.steps.back().set("atol", *tolerance.atol);
  model.steps.back().set("expect", std::move(expect));
}

}  // namespace

std::optional<ShrunkFault> shrink_fault(const Case& model, ShrinkOptions options, diagnose::DiffOptions how,
                                        const Call& defaults) {
  how.blame = false;
  for (const std::string& device : how.devices) options.devices->get(device);  // A missing device is no fault.
  diagnose::DiffResult result;
  const auto signature_of = [&](const Case& tried) -> std::optional<std::string> {
    try {
      const auto shared = std::make_shared<const Case>(tried);
      result = diagnose::diff_devices(
          {shared, options.devices, {.seed = options.seed}, diagnose::steps_of(tried, defaults)}, how);
    } catch (const Error& error) {
      return error.kind() == ErrorKind::BadInput ? std::nullopt : std::optional("error: " + gist_of(error));
    }
    if (result.passed) return std::nullopt;
    if (result.fault) return result.fault->signature();
    return result.has_compared() ? std::optional<std::string>("rounding beyond the given tolerance") : std::nullopt;
  };
  const std::optional<std::string> signature = signature_of(model);
  if (!signature) {
    if (!result.calls.empty() && result.calls.back().error) throw Error(*result.calls.back().error);
    return std::nullopt;
  }
  const bool is_all_nan = result.fault && result.fault->kind == diagnose::Fault::Kind::NothingCompared;
  Case start = model;
  if (result.fault) {
    options.suspect = result.fault->node.name;
    options.trusted = result.devices[result.fault->device == result.devices[0] ? 1 : 0];
    start.steps.resize(std::min(start.steps.size(), result.calls.size()));
  }
  ShrunkFault small = shrink(std::move(start), *signature, options,
                             [&](const Case& tried) { return signature_of(tried) == signature; });
  // Expecting NaN would make a case that passes.
  if (!is_all_nan) expect_reference(small.model, options, how.tolerance);
  return small;
}

}  // namespace gradc::fuzz
