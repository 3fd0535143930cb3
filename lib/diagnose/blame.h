// Retries a fault with each of fusion, reuse, replay, overlapping kernels and matrix units turned off in turn.
#pragma once

#include <functional>

#include "diagnose/fault.h"
#include "diagnose/trial.h"

namespace gradc {

// Leaves out those that would change nothing on the trial's device.
std::vector<Retry> retry_fault(const Trial& trial, const std::function<bool(const Trial&)>& still_fails);

}  // namespace gradc
