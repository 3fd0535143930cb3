// Graphs that between them reach every kind of kernel, every scalar function, and the limits of a device.
#pragma once

#include <vector>

#include "model/model.h"

namespace gradc::fuzz {

// The stem of each one's path names it.
std::vector<Case> device_checks();

}  // namespace gradc::fuzz
