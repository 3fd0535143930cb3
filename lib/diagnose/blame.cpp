#include "diagnose/blame.h"

namespace gradc {

void blame(Fault& fault, const Trial& trial, const std::function<bool(const Trial&)>& still_fails) {
  const std::shared_ptr<Device> device = trial.devices->get(trial.session.device);
  if (device->target().interprets_graph) return;
  const auto retry = [&](const char* cause, const char* change, const Trial& changed) {
    fault.retries.push_back({cause, change, !still_fails(changed)});
  };
  const auto compiled_without = [&](bool CompileOptions::*option) {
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

  retry("fusion", "without fusion", compiled_without(&CompileOptions::fuse));
  retry("reuse", "without reuse", compiled_without(&CompileOptions::reuse));
  Trial unrecorded = trial;
  unrecorded.replays = false;
  retry("replay", "without replay", unrecorded);
  if (kind_of_device(device->info().id) != "vulkan") return;
  retry("barriers", "with full barriers", opened_with(&DeviceOptions::full_barriers, true));
  retry("matrix units", "without matrix units", opened_with(&DeviceOptions::matrix_units, false));
}

}  // namespace gradc
