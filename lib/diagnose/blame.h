// Retries a fault with each of fusion, reuse, replay, overlapping kernels and matrix units turned off in turn.
#pragma once

#include <functional>

#include "diagnose/fault.h"
#include "diagnose/trial.h"

namespace gradc {

// Fills `fault.retries`, leaving out those that would change nothing on this device.
void blame(Fault& fault, const Trial& trial, const std::function<bool(const Trial&)>& still_fails);

}  // namespace gradc
