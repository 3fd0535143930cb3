// Runs a plan outside any session.
#pragma once

#include <memory>
#include <vector>

#include "device/device.h"

namespace gradc {

// Returns the plan's outputs, from a value for each of its slots.
std::vector<Tensor> run_once(const std::shared_ptr<Device>& device, Plan plan, const std::vector<Tensor>& slots);

}  // namespace gradc
