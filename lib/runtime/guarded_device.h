// A device whose every allocation has spare bytes on each side, so that `--poison` can guard inputs, params, state and
// constants as it does the values in the arena.
#pragma once

#include <memory>

#include "device/device.h"

namespace gradc {

std::shared_ptr<Device> with_guards(std::shared_ptr<Device> device);

// Whether the kGuardBytes before and after each allocation may be read and written.
bool has_guards(const Device& device);

}  // namespace gradc
