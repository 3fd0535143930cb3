// Which kernels a budget for the arena has made a plan run again.
#pragma once

#include <map>

#include "device/plan.h"

namespace gradc::compiler {

// Each such kernel, and its first run. The markers of loops are left out.
std::map<size_t, size_t> find_repeated_kernels(const Plan& plan);

}  // namespace gradc::compiler
