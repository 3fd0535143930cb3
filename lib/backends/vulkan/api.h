// Vulkan's entry points. The loader is opened at first use, so a process that stays on the CPU neither needs nor pays
// for it.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace gradc::vulkan {

// clang-format off
#define GRADC_INSTANCE_FUNCTIONS(X) \
  X(CreateDevice) X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) X(GetDeviceProcAddr) \
  X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceProperties) \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)

#define GRADC_DEVICE_FUNCTIONS(X) \
  X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory) X(CmdBindPipeline) \
  X(CmdCopyBuffer) X(CmdDispatch) X(CmdPipelineBarrier) X(CmdPushConstants) X(CmdResetQueryPool) \
  X(CmdWriteTimestamp) X(CreateBuffer) X(CreateCommandPool) X(CreateComputePipelines) X(CreateFence) \
  X(CreatePipelineCache) X(CreatePipelineLayout) X(CreateQueryPool) X(CreateShaderModule) X(DestroyBuffer) \
  X(DestroyCommandPool) X(DestroyDevice) X(DestroyFence) X(DestroyPipeline) X(DestroyPipelineCache) \
  X(DestroyPipelineLayout) X(DestroyQueryPool) X(DestroyShaderModule) X(DeviceWaitIdle) X(EndCommandBuffer) \
  X(FreeCommandBuffers) X(FreeMemory) X(GetBufferDeviceAddress) X(GetBufferMemoryRequirements) X(GetDeviceQueue) \
  X(GetFenceStatus) X(GetPipelineCacheData) X(GetQueryPoolResults) X(MapMemory) X(QueueSubmit) \
  X(ResetCommandBuffer) X(ResetFences) X(WaitForFences)
// clang-format on

#define GRADC_DECLARE_FUNCTION(name) PFN_vk##name name = nullptr;

// One for the process, and never destroyed: creating it can take half a second.
struct Instance {
  VkInstance handle = VK_NULL_HANDLE;  // Null where there is no loader or no driver.
  std::string why_missing;
  uint32_t validated_version = 0;  // The Vulkan that the validation layer knows, where it is on.
  PFN_vkGetInstanceProcAddr GetInstanceProcAddr = nullptr;
  GRADC_INSTANCE_FUNCTIONS(GRADC_DECLARE_FUNCTION)

  template <class Function>
  Function find(const char* name) const {
    return reinterpret_cast<Function>(GetInstanceProcAddr(handle, name));
  }
};

// Only a test changes it, to stand in for another driver.
Instance& instance();

struct DeviceFunctions {
  GRADC_DEVICE_FUNCTIONS(GRADC_DECLARE_FUNCTION)
};

DeviceFunctions load_functions(VkDevice device);

// Throws a system failure that says what went wrong while `doing` something.
void check(VkResult result, std::string_view doing);

// A zeroed structure of Vulkan's with its type set.
template <class Structure>
Structure structure(VkStructureType type) {
  Structure value{};
  value.sType = type;
  return value;
}

// Puts `link` into the pNext chain that starts at `head`.
template <class Head, class Link>
void chain(Head& head, Link& link) {
  link.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &link;
}

// The list from a function that is called once for the count and once for the items. It is empty if either fails.
template <class Item, class Query>
std::vector<Item> enumerate(const Query& query, const Item& blank = {}) {
  uint32_t count = 0;
  const auto succeeds = [&](Item* items) {
    if constexpr (std::is_void_v<decltype(query(&count, items))>) {
      query(&count, items);
      return true;
    } else {
      return query(&count, items) >= VK_SUCCESS;
    }
  };
  if (!succeeds(nullptr) || count == 0) return {};
  std::vector<Item> items(count, blank);
  if (!succeeds(items.data())) return {};
  items.resize(count);
  return items;
}

}  // namespace gradc::vulkan
