#include "backends/vulkan/api.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "backends/vulkan/vulkan_backend.h"
#include "device/device.h"
#include "support/error.h"

// Debian ships volk as source alone.
#include <volk.c>  // NOLINT(bugprone-suspicious-include)

namespace gradc::vulkan {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

std::atomic<int> validation_messages = 0;

VkBool32 report(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                const VkDebugUtilsMessengerCallbackDataEXT* data, void*) {
  ++validation_messages;
  std::fprintf(stderr, "validation: %s\n", data->pMessage);
  return VK_FALSE;
}

void start_validating(Instance& instance) {
  for (const VkLayerProperties& layer : enumerate<VkLayerProperties>(vkEnumerateInstanceLayerProperties)) {
    if (std::string_view(layer.layerName) == kValidationLayer) instance.validated_version = layer.specVersion;
  }

  auto info = structure<VkDebugUtilsMessengerCreateInfoEXT>(VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT);
  info.messageSeverity =
      VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
  info.messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT;
  info.pfnUserCallback = report;
  VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
  check(vkCreateDebugUtilsMessengerEXT(instance.handle, &info, nullptr, &messenger), "starting the validation layer");
}

Instance create_instance() {
  Instance created;
  // volkInitialize would crash on a library that lacks the entry point.
  void* loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  void* entry = loader != nullptr ? dlsym(loader, "vkGetInstanceProcAddr") : nullptr;
  if (entry == nullptr) {
    created.why_missing = "the Vulkan loader is not installed";
    return created;
  }
  volkInitializeCustom(reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry));

  auto application = structure<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
  application.pApplicationName = "gradc";
  application.apiVersion = VK_API_VERSION_1_3;
  auto info = structure<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
  info.pApplicationInfo = &application;

  const bool validates = is_switched_on("GRADC_VULKAN_VALIDATION");
  const char* const extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  const VkValidationFeatureEnableEXT synchronization = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  auto features = structure<VkValidationFeaturesEXT>(VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT);
  features.enabledValidationFeatureCount = 1;
  features.pEnabledValidationFeatures = &synchronization;
  if (validates) {
    chain(info, features);
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &kValidationLayer;
    info.enabledExtensionCount = std::size(extensions);
    info.ppEnabledExtensionNames = extensions;
  }

  VkInstance handle = VK_NULL_HANDLE;
  const VkResult result = vkCreateInstance(&info, nullptr, &handle);
  if (result == VK_ERROR_LAYER_NOT_PRESENT) {
    fail_system("GRADC_VULKAN_VALIDATION is set, but the validation layer is missing; install vulkan-validationlayers");
  }
  if (result != VK_SUCCESS) {
    created.why_missing = result == VK_ERROR_INCOMPATIBLE_DRIVER
                              ? "no Vulkan driver was found"
                              : fmt::format("the Vulkan loader failed with error {}", static_cast<int>(result));
    return created;
  }
  created.handle = handle;
  volkLoadInstanceOnly(handle);
  if (validates) start_validating(created);
  return created;
}

}  // namespace

const Instance& instance() {
  static const Instance the_instance = create_instance();
  return the_instance;
}

bool is_switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

int validation_message_count() { return validation_messages; }

void check(VkResult result, std::string_view doing) {
  switch (result) {
    case VK_SUCCESS: return;
    case VK_ERROR_DEVICE_LOST: fail_system("the Vulkan device was lost while {}", doing);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      throw OutOfDeviceMemory(fmt::format("the Vulkan device ran out of memory while {}", doing));
    case VK_ERROR_OUT_OF_HOST_MEMORY: fail_system("the Vulkan driver ran out of host memory while {}", doing);
    case VK_ERROR_TOO_MANY_OBJECTS:
      throw OutOfDeviceMemory(fmt::format("the Vulkan device ran out of allocations while {}", doing));
    default: fail_system("Vulkan error {} while {}", static_cast<int>(result), doing);
  }
}

}  // namespace gradc::vulkan
