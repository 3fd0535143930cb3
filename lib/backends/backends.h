// The back ends by name. Nothing above this header includes the CPU or Vulkan one.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/device.h"
#include "device/unusable_device.h"

namespace gradc {

// The id of the device that "cpu", "ref", "vulkan" or "vulkan:N" names. "" names a hardware GPU if there is one, and
// otherwise the CPU.
std::string device_id(const std::string& name, const DeviceOptions& options);
std::shared_ptr<Device> open_device(const std::string& id, const DeviceOptions& options);
// Hardware first. None of them is opened.
std::vector<DeviceInfo> list_vulkan_devices(const DeviceOptions& options);
std::vector<UnusableDevice> list_unusable_devices();

// How many messages Vulkan's validation layer has raised in this process.
int validation_message_count();

}  // namespace gradc
