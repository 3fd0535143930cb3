// A plan as command buffers, recorded once. A launch puts its transfers around them and submits the whole.
#pragma once

#include "backends/vulkan/device.h"

namespace gradc::vulkan {

std::unique_ptr<Recording> record_plan(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers);

}  // namespace gradc::vulkan
