// The reference interpreter as a device, so that every command can run on it.
#pragma once

#include <memory>

#include "device/device.h"

namespace gradc::reference {

std::unique_ptr<Device> open_device();

}  // namespace gradc::reference
