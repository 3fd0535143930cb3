// A physical device: whether gradc can use it, what it can do, and the features to turn on for that.
#pragma once

#include <string>
#include <vector>

#include "backends/vulkan/api.h"
#include "backends/vulkan/capabilities.h"

namespace gradc::vulkan {

struct Adapter {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  std::string driver;
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;
  bool is_portability_subset = false;  // Vulkan over another API, which must be acknowledged.
  Capabilities capabilities;
};

// Those that gradc can use, best first. `refusals` gets a line for each of the others.
std::vector<Adapter> find_adapters(std::vector<std::string>& refusals);

// With one compute queue, and the features that the adapter's capabilities need.
VkDevice create_device(const Adapter& adapter);

}  // namespace gradc::vulkan
