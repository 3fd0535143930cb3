#include "diagnose/trial.h"

#include <algorithm>
#include <utility>

namespace gradc {

std::vector<Step> steps_of(const Case& model, const Call& defaults) {
  std::vector<Step> steps;
  for (const Json& step : model.steps) steps.push_back(parse_step(step, model.path.parent_path(), defaults));
  if (steps.empty()) steps.push_back({.call = defaults});
  return steps;
}

bool Outcome::same_bits(const Outcome& other) const {
  return error.has_value() == other.error.has_value() &&
         std::ranges::equal(results, other.results,
                            [](const auto& a, const auto& b) { return a.second.same_bits(b.second); });
}

Runner::Runner(const Trial& trial)
    : trial_(trial), session_(std::make_unique<Session>(trial.model, trial.devices, trial.session)) {}

Outcome Runner::next(const Observer& observer) {
  Step step = trial_.steps[next_call_++];
  step.release |= std::exchange(step.device, std::nullopt).has_value() || !trial_.replays;
  if (!trial_.replays) session_->variables().leave_device();
  Outcome outcome;
  try {
    const CallResult result = session_->call(step, observer);
    outcome = {.results = result.tensors(), .committed = !result.skipped};
  } catch (const Error& error) {
    if (error.status() == ExitStatus::SystemFailure) throw;
    return {.error = error};
  }
  const std::vector<TensorDecl>& tensors = trial_.model->tensors;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].role == Role::State ||
        (tensors[i].role == Role::Param && step.update && is_float(tensors[i].dtype))) {
      outcome.results.emplace_back("next." + tensors[i].name, session_->variables().read(i));
    }
  }
  return outcome;
}

Outcome Runner::run(size_t call, const Observer& observer) {
  if (call < next_call_) {
    const Executable* latest = session_->latest_recording();
    const bool changed_nothing = next_call_ == 1 && latest != nullptr && latest->plan().program.commits.empty();
    if (!changed_nothing) *session_ = Session(trial_.model, trial_.devices, trial_.session);
    next_call_ = 0;
  }
  while (next_call_ < call) next();
  return next(observer);
}

}  // namespace gradc
