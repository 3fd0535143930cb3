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
  // What a pipeline asks of its subgroups. A device that offers neither gives whole ones of its only size.
  bool asks_subgroup_size = false;
  bool asks_full_subgroups = false;
  bool reports_statistics = false;  // See statistics.h.
  Capabilities capabilities;
  std::string_view lack;  // What gradc needs and the device has not. If empty, gradc can use it.
};

// Best first: the GPUs that gradc can use, those that it cannot, and then software.
std::vector<Adapter> find_adapters();

// With one compute queue, and the features that the adapter's capabilities need.
VkDevice create_device(const Adapter& adapter);

}  // namespace gradc::vulkan
