// Results name a software device, since they say nothing of a GPU.
#pragma once

#include <string>

#include "device/device.h"
#include "support/json.h"
#include "support/text.h"

namespace gradc {

// A line for a person, or nothing for any other device.
inline std::string software_line(const DeviceInfo& device) {
  return device.is_software() ? device.id + " is a software device, not a GPU: " + printable(device.name) + "\n" : "";
}

// For an object that names the device.
inline void mark_software(Json& object, const DeviceInfo& device) {
  if (device.is_software()) object.set("software", true);
}

}  // namespace gradc
