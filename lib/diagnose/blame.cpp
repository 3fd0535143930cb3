// Retries a fault with each of fusion, reuse, replay, overlapping kernels and matrix units turned off in turn.
#include "diagnose/searches.h"

namespace gradc::diagnose {

std::vector<Retry> retry_fault(const Trial& trial, const std::function<bool(const Trial&)>& still_fails) {
  const std::shared_ptr<Device> device = trial.kernel_device();
  if (!device) return {};
  std::vector<Retry> retries;
  const auto retry = [&](Cause without, const Trial& changed) { retries.push_back({without, !still_fails(changed)}); };
  const auto compiled_without = [&](bool compiler::CompileOptions::*option) {
    Trial changed = trial;
    for (Step& step : changed.steps) step.call.options.*option = false;
    return changed;
  };
  const auto opened_with = [&](bool DeviceOptions::*option, bool value) {
    DeviceOptions options = trial.devices->options();
    options.*option = value;
    Trial changed = trial;
    changed.devices = std::make_shared<DevicePool>(options);
    changed.devices->decorate = trial.devices->decorate;
    changed.session.device = device->info().id;
    return changed;
  };

  retry(Cause::Fusion, compiled_without(&compiler::CompileOptions::fuse));
  retry(Cause::Reuse, compiled_without(&compiler::CompileOptions::reuse));
  Trial unrecorded = trial;
  unrecorded.replays = false;
  retry(Cause::Replay, unrecorded);
  if (!device->info().is_vulkan()) return retries;
  retry(Cause::Barriers, opened_with(&DeviceOptions::full_barriers, true));
  retry(Cause::MatrixUnits, opened_with(&DeviceOptions::matrix_units, false));
  return retries;
}

}  // namespace gradc::diagnose
