// Finds the first kernel whose bits change from run to run, or when kernels run one at a time, as a race makes them.
#pragma once

#include "diagnose/fault.h"
#include "diagnose/trial.h"

namespace gradc {

// Each guess is launched `tries` times.
Fault find_unsteady(const Trial& trial, size_t call, int tries);

}  // namespace gradc
