// The Vulkan back end: fused GLSL compiled in process, and one submission for each call.
#pragma once

#include <memory>
#include <vector>

#include "device/device.h"
#include "device/unusable_device.h"

namespace gradc::vulkan {

// Every device that gradc can use, hardware first, so that "vulkan:0" is the best. Empty when there is no driver.
std::vector<DeviceInfo> list_devices(const DeviceOptions& options);

// Each keeps its number, so that "vulkan:0" is never software while a GPU has been passed over.
std::vector<UnusableDevice> list_unusable_devices();

// Fails with what to install when there is no driver, and lists the devices when `index` is past them.
std::unique_ptr<Device> open_device(size_t index, const DeviceOptions& options);

// How many messages the validation layer has raised in this process. GRADC_VULKAN_VALIDATION=1 turns the layer on.
int validation_message_count();

}  // namespace gradc::vulkan
