// A Vulkan device that is emulated on the CPU, as lavapipe is. Results name one, since they say nothing of a GPU.
#pragma once

#include <string>

#include "runtime/devices.h"
#include "support/json.h"
#include "support/text.h"

namespace gradc {

inline bool is_software(const DeviceInfo& device) {
  return kind_of_device(device.id) == "vulkan" && !device.is_hardware_gpu;
}

// A line for a person, or nothing for any other device.
inline std::string software_line(const DeviceInfo& device) {
  return is_software(device) ? device.id + " is a software device, not a GPU: " + printable(device.name) + "\n" : "";
}

// For an object that names the device.
inline void mark_software(Json& object, const DeviceInfo& device) {
  if (is_software(device)) object.set("software", true);
}

}  // namespace gradc
