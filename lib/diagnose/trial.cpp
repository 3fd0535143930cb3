#include "diagnose/trial.h"

#include <algorithm>
#include <utility>

#include "support/threads.h"

namespace gradc::diagnose {

std::shared_ptr<Device> Trial::kernel_device() const {
  const std::shared_ptr<Device> device = devices->get(session.device);
  return device->info().is_reference() ? nullptr : device;
}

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

void for_each_result(const NamedTensors& results, const std::function<void(size_t)>& visit) {
  int64_t elements = 0;
  for (const auto& [name, tensor] : results) elements += tensor.size();
  const int64_t count = std::ssize(results);
  for_ranges(count, 4 * elements / std::max<int64_t>(count, 1), [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) visit(i);
  });
}

Runner::Runner(const Trial& trial) : trial_(trial), session_(trial.model, trial.devices, trial.session) {}

Outcome Runner::next(const Observer& observer) {
  Step step = trial_.steps[next_call_++];
  step.release |= std::exchange(step.device, std::nullopt).has_value() || !trial_.replays;
  if (!trial_.replays) session_.move_to_host();
  Outcome outcome;
  try {
    const CallResult result = session_.call(step, observer);
    outcome = {.results = result.tensors(), .committed = !result.skipped};
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::SystemFailure) throw;
    return {.error = error};
  }
  for (const TensorDecl& tensor : trial_.model->tensors) {
    if (tensor.role == Role::State || (outcome.committed && step.call.feed.contains(tensor.name)) ||
        (tensor.role == Role::Param && step.update && is_float(tensor.dtype)))
      outcome.results.emplace_back("next." + tensor.name, session_.read(tensor.name));
  }
  return outcome;
}

bool Runner::rewind() {
  const Inspector* latest = session_.inspect();
  if (next_call_ != 1 || latest == nullptr || !latest->plan().program.commits.empty()) return false;
  next_call_ = 0;
  return true;
}

Outcome Runner::run(size_t call, const Observer& observer) {
  if (call < next_call_ && !rewind()) {
    session_ = Session(trial_.model, trial_.devices, trial_.session);
    next_call_ = 0;
  }
  while (next_call_ < call) next();
  return next(observer);
}

}  // namespace gradc::diagnose
