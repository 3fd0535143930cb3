// Stands in front of the Vulkan loader, as a driver whose compiler takes the sign for the absolute value.
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <string_view>
#include <vector>

namespace {

PFN_vkGetDeviceProcAddr real_find_in_device = nullptr;

VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* info, const VkAllocationCallbacks* allocator,
                       VkShaderModule* shader) {
  constexpr size_t kHeaderWords = 5;
  constexpr uint32_t kOpExtInst = 12, kFAbs = 4, kFSign = 6;
  std::vector<uint32_t> words(info->pCode, info->pCode + info->codeSize / sizeof(uint32_t));
  for (size_t at = kHeaderWords; at < words.size(); at += words[at] >> 16U) {
    if ((words[at] & 0xffffU) == kOpExtInst && words[at + 4] == kFAbs) words[at + 4] = kFSign;
  }
  VkShaderModuleCreateInfo spoilt = *info;
  spoilt.pCode = words.data();
  const auto create = reinterpret_cast<PFN_vkCreateShaderModule>(real_find_in_device(device, "vkCreateShaderModule"));
  return create(device, &spoilt, allocator, shader);
}

PFN_vkVoidFunction find_in_device(VkDevice device, const char* name) {
  if (std::string_view(name) == "vkCreateShaderModule") return reinterpret_cast<PFN_vkVoidFunction>(create_shader);
  return real_find_in_device(device, name);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance,
                                                                                           const char* name) {
  static const auto real_find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen(GRADC_VULKAN_LOADER, RTLD_NOW | RTLD_LOCAL), "vkGetInstanceProcAddr"));
  const PFN_vkVoidFunction found = real_find(instance, name);
  if (std::string_view(name) != "vkGetDeviceProcAddr") return found;
  real_find_in_device = reinterpret_cast<PFN_vkGetDeviceProcAddr>(found);
  return reinterpret_cast<PFN_vkVoidFunction>(find_in_device);
}
