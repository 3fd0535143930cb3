// The CPU back end: Highway routines over cache-sized tiles, on a persistent pool of threads.
#pragma once

#include <memory>

#include "compiler/device.h"

namespace gradc::cpu {

std::unique_ptr<Device> open_device(const DeviceOptions& options);

}  // namespace gradc::cpu
