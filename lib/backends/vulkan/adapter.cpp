#include "backends/vulkan/adapter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <utility>

#include "backends/vulkan/statistics.h"

namespace gradc::vulkan {
namespace {

// Only the provisional header names it.
constexpr const char* kPortabilitySubset = "VK_KHR_portability_subset";

constexpr uint32_t kNvidia = 0x10de;
constexpr uint32_t kAmd = 0x1002;
constexpr uint32_t kIntel = 0x8086;

// Rounded down, so that what fits still does once the heap has aligned it.
int64_t usable_bytes(VkDeviceSize limit) {
  return static_cast<int64_t>(std::min<uint64_t>(limit, uint64_t{1} << 46)) / kBufferAlignment * kBufferAlignment;
}

bool has_vulkan_13(const VkPhysicalDeviceProperties& properties) { return properties.apiVersion >= VK_API_VERSION_1_3; }

// The same chain asks what a device has and says what to turn on.
struct Features {
  // Vulkan 1.3 took in the extension that controls subgroups, and then only its own structure may stand for it.
  explicit Features(bool with_13, bool with_subgroup_control = false) {
    chain(all, v11);
    chain(all, v12);
    if (with_13) chain(all, v13);
    if (!with_13 && with_subgroup_control) chain(all, subgroups);
  }
  Features(const Features&) = delete;

  VkPhysicalDeviceFeatures2 all = structure<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
  VkPhysicalDeviceVulkan11Features v11 =
      structure<decltype(v11)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES);
  VkPhysicalDeviceVulkan12Features v12 =
      structure<decltype(v12)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
  VkPhysicalDeviceVulkan13Features v13 =
      structure<decltype(v13)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES);
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups =
      structure<decltype(subgroups)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
#if GRADC_MATRIX_UNITS
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices =
      structure<decltype(matrices)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
  VkPhysicalDeviceCooperativeMatrix2FeaturesNV conversions =
      structure<decltype(conversions)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV);
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16 =
      structure<decltype(bf16)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR);
#endif
};

#if GRADC_MATRIX_UNITS
constexpr const char* kUseEmulatedMatrices = "GRADC_VULKAN_EMULATED_MATRICES";

// Best first. They are those of NVIDIA and AMD, of Intel from Xe2 on and before it, and of lavapipe.
constexpr std::array<MatrixShape, 4> kMatrixShapes = {{{16, 16, 16}, {8, 16, 16}, {8, 8, 16}, {8, 8, 8}}};

bool multiplies(std::span<const VkCooperativeMatrixPropertiesKHR> kinds, MatrixShape shape, VkComponentTypeKHR operands,
                bool converts) {
  const auto has_sums = [&](VkComponentTypeKHR sums) {
    return std::ranges::any_of(kinds, [&](const VkCooperativeMatrixPropertiesKHR& kind) {
      return std::cmp_equal(kind.MSize, shape.rows) && std::cmp_equal(kind.NSize, shape.columns) &&
             std::cmp_equal(kind.KSize, shape.depth) && kind.AType == operands && kind.BType == operands &&
             kind.CType == sums && kind.ResultType == sums && !kind.saturatingAccumulation &&
             kind.scope == VK_SCOPE_SUBGROUP_KHR;
    });
  };
  // Attention takes square matrices. Without conversions it makes an operand by way of narrow sums, and a shader may
  // name only listed types.
  return has_sums(VK_COMPONENT_TYPE_FLOAT32_KHR) && (!shape.is_square() || converts || has_sums(operands));
}
#endif

class Probe {
 public:
  explicit Probe(VkPhysicalDevice handle) {
    adapter.handle = handle;
    vkGetPhysicalDeviceProperties(handle, &adapter.properties);
    vkGetPhysicalDeviceMemoryProperties(handle, &adapter.memory);
    extensions_ = enumerate<VkExtensionProperties>([&](uint32_t* count, auto items) {
      return vkEnumerateDeviceExtensionProperties(handle, nullptr, count, items);
    });
    adapter.is_portability_subset = has_extension(kPortabilitySubset);
    adapter.reports_statistics =
        wants_statistics() && has_extension(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  }

  // Fills in the adapter, or says what the device lacks.
  std::string_view run() {
    adapter.capabilities.is_software = adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    if (adapter.properties.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
    Features features(has_vulkan_13(adapter.properties), has_extension(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME));
    vkGetPhysicalDeviceFeatures2(adapter.handle, &features.all);
    if (!features.v12.bufferDeviceAddress) return "buffer device addresses";
    if (!features.all.features.shaderInt64) return "64-bit integers";
    if (!features.v11.storageBuffer16BitAccess || !features.v12.storageBuffer8BitAccess) return "8- and 16-bit storage";
    if (!find_queue()) return "a compute queue";
    read_limits(features);
    find_subgroups(features);
    estimate_speed();
    find_matrices(features);
    return {};
  }

  Adapter adapter;

 private:
  bool has_extension(std::string_view name) const {
    return std::ranges::any_of(extensions_,
                               [&](const VkExtensionProperties& each) { return each.extensionName == name; });
  }

  template <class Properties>
  Properties properties(VkStructureType type) const {
    auto all = structure<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2);
    auto wanted = structure<Properties>(type);
    chain(all, wanted);
    vkGetPhysicalDeviceProperties2(adapter.handle, &all);
    return wanted;
  }

  bool find_queue() {
    const auto families = enumerate<VkQueueFamilyProperties>(
        [&](uint32_t* count, auto items) { vkGetPhysicalDeviceQueueFamilyProperties(adapter.handle, count, items); });
    // A queue without graphics starts and ends a submission about 2 us sooner.
    for (const VkQueueFlags unwanted : {VkQueueFlags{VK_QUEUE_GRAPHICS_BIT}, VkQueueFlags{0}}) {
      for (uint32_t family = 0; family < families.size(); ++family) {
        if ((families[family].queueFlags & (VK_QUEUE_COMPUTE_BIT | unwanted)) != VK_QUEUE_COMPUTE_BIT) continue;
        adapter.queue_family = family;
        adapter.timestamp_bits = families[family].timestampValidBits;
        return true;
      }
    }
    return false;
  }

  void read_limits(const Features& features) {
    const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
    const auto v11 =
        properties<VkPhysicalDeviceVulkan11Properties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    const auto v12 =
        properties<VkPhysicalDeviceVulkan12Properties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    adapter.driver = fmt::format("{} {}", v12.driverName, v12.driverInfo);

    Capabilities& can = adapter.capabilities;
    can.max_threads = static_cast<int>(
        std::bit_floor(std::min({limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 1024U})));
    can.shared_bytes = static_cast<int>(std::min<uint32_t>(limits.maxComputeSharedMemorySize, INT32_MAX));
    can.push_constant_bytes = static_cast<int>(std::min(limits.maxPushConstantsSize, 256U));
    can.max_groups = std::min<int64_t>(limits.maxComputeWorkGroupCount[0], INT32_MAX);
    can.max_allocation = usable_bytes(v11.maxMemoryAllocationSize);
    can.max_buffer = can.max_allocation;
    for (const VkMemoryHeap& heap : std::span(adapter.memory.memoryHeaps, adapter.memory.memoryHeapCount)) {
      if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0)
        can.memory_bytes = std::max(can.memory_bytes, static_cast<int64_t>(heap.size));
    }
    can.has_f64 = features.all.features.shaderFloat64;
    can.preserves_special_values = v12.shaderSignedZeroInfNanPreserveFloat32;
    can.preserves_special_f64 = v12.shaderSignedZeroInfNanPreserveFloat64;
    can.shares_memory = adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    can.fuses_fma = adapter.properties.vendorID == kNvidia;
    // A software driver drops a conversion that the next one undoes.
    can.rounds_to_f16 = !can.is_software && features.v12.shaderFloat16 && v12.shaderRoundingModeRTEFloat16 &&
                        v12.shaderDenormPreserveFloat16 &&
                        v12.roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL &&
                        v12.denormBehaviorIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
    if (!has_vulkan_13(adapter.properties)) return;

    const auto v13 =
        properties<VkPhysicalDeviceVulkan13Properties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES);
    can.has_byte_dots = features.v13.shaderIntegerDotProduct;
    can.max_buffer = usable_bytes(v13.maxBufferSize);
    can.max_allocation = std::min(can.max_allocation, can.max_buffer);
  }

  void find_subgroups(const Features& features) {
    constexpr VkSubgroupFeatureFlags kOperations = VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_VOTE_BIT;
    const auto v11 =
        properties<VkPhysicalDeviceVulkan11Properties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    if ((v11.subgroupSupportedOperations & kOperations) != kOperations ||
        (v11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0 || !features.v12.shaderSubgroupExtendedTypes)
      return;
    // A shader in SPIR-V 1.5 that does not ask for a size gets this one.
    uint32_t size = v11.subgroupSize;
    Capabilities& can = adapter.capabilities;
    uint64_t threads = can.max_threads;
    const bool asks_full = features.v13.computeFullSubgroups || features.subgroups.computeFullSubgroups;
    bool asks_size = features.v13.subgroupSizeControl || features.subgroups.subgroupSizeControl;
    if (asks_size) {
      const auto control = properties<VkPhysicalDeviceSubgroupSizeControlProperties>(
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
      asks_size = (control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
      if (asks_size) {
        // Intel's subgroups have a fixed store of registers, so each thread of a narrow one has more.
        size = std::clamp(adapter.properties.vendorID == kIntel ? 8U : 32U, control.minSubgroupSize,
                          control.maxSubgroupSize);
        // In 64 bits, since AMD's drivers allow 2^32 - 1 subgroups.
        threads = std::min(threads, std::bit_floor(uint64_t{control.maxComputeWorkgroupSubgroups} * size));
      }
      has_one_subgroup_size_ = control.minSubgroupSize == control.maxSubgroupSize;
    }
    if (size == 1 || std::cmp_less(threads, Capabilities{}.max_threads)) return;
    can.subgroup_size = static_cast<int>(size);
    can.max_threads = static_cast<int>(threads);
    adapter.asks_subgroup_size = asks_size;
    adapter.asks_full_subgroups = asks_full;
  }

  // Core Vulkan does not say how large a device is.
  void estimate_speed() {
    Capabilities& can = adapter.capabilities;
    can.compute_units = adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 24 : 4;
    if (has_extension(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
      can.compute_units = static_cast<int>(properties<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
                                               VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV)
                                               .shaderSMCount);
    } else if (has_extension(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) {
      can.compute_units = static_cast<int>(properties<VkPhysicalDeviceShaderCoreProperties2AMD>(
                                               VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD)
                                               .activeComputeUnitCount);
    }
    if (adapter.properties.vendorID == kNvidia || adapter.properties.vendorID == kAmd) can.register_bytes = 1024;
    if (adapter.properties.vendorID == kNvidia) can.most_matrix_sums = 48 * 96;
    // Half a second of a unit that does 32 operations in each of 10^9 cycles, which is a slow one.
    can.operations_per_submission = can.is_software ? 1e30 : 1.6e10 * can.compute_units;
    if (can.is_software) {
      std::erase_if(can.tilings, [](const Tiling& each) {
        return !each.uses_matrices() && (each.depth > 16 || each.rows * each.columns > 1024);
      });
    }
  }

  // Emulated matrices gain nothing over plain tiles. Intel's driver reports the shape of Arc's A series on every GPU
  // that is older than Xe2, and few of the others have the units.
  bool may_emulate(MatrixShape shape) const {
    constexpr uint32_t kArcSeriesA = 0x56;
    const VkPhysicalDeviceProperties& device = adapter.properties;
    return adapter.capabilities.is_software ||
           (device.vendorID == kIntel && shape.columns == 8 && device.deviceID >> 8U != kArcSeriesA);
  }

  void find_matrices([[maybe_unused]] const Features& core) {
    Capabilities& can = adapter.capabilities;
    can.why_no_matrices = "this build's glslang and Vulkan headers predate them";
#if GRADC_MATRIX_UNITS
    can.why_no_matrices = "the device has none for f16 in a shape that gradc knows";
    if (!has_extension(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) return;
    // Their shaders are in SPIR-V 1.6, where a size that is not asked for may vary.
    if (!has_vulkan_13(adapter.properties) || !(adapter.asks_subgroup_size || has_one_subgroup_size_)) return;
    // An older layer would refuse what it does not know.
    if (const uint32_t known = instance().validated_version; known != 0 && known < VK_MAKE_API_VERSION(0, 1, 4, 311)) {
      can.why_no_matrices = "the validation layer predates them";
      return;
    }
    Features features(true);
    chain(features.all, features.matrices);
    if (has_extension(VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME)) chain(features.all, features.conversions);
    if (has_extension(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME)) chain(features.all, features.bf16);
    vkGetPhysicalDeviceFeatures2(adapter.handle, &features.all);
    if (!features.matrices.cooperativeMatrix || !core.v12.vulkanMemoryModelDeviceScope || !core.v12.shaderFloat16)
      return;

    // Debian's volk predates this function.
    const auto query = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
        vkGetInstanceProcAddr(instance().handle, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
    const auto kinds =
        enumerate([&](uint32_t* count, auto items) { return query(adapter.handle, count, items); },
                  structure<VkCooperativeMatrixPropertiesKHR>(VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR));
    const bool converts = features.conversions.cooperativeMatrixConversions;
    const auto shape = std::ranges::find_if(kMatrixShapes, [&](MatrixShape each) {
      // With a wider subgroup, a thread would have less than a quad of the sums in a strip of a tile.
      return can.subgroup_size >= each.rows && can.subgroup_size <= 4 * each.rows &&
             multiplies(kinds, each, VK_COMPONENT_TYPE_FLOAT16_KHR, converts);
    });
    if (shape == kMatrixShapes.end()) return;
    if (may_emulate(*shape) && !is_switched_on(kUseEmulatedMatrices)) {
      can.why_no_matrices = fmt::format("the driver may only emulate them; {}=1 uses them", kUseEmulatedMatrices);
      return;
    }
    can.matrix = *shape;
    if (can.subgroup_size < 32) can.most_matrix_sums = 16 * can.subgroup_size;  // Intel's compiler spills any more.
    can.f16_matrices = true;
    can.bf16_matrices = features.bf16.shaderBFloat16Type && features.bf16.shaderBFloat16CooperativeMatrix &&
                        multiplies(kinds, *shape, VK_COMPONENT_TYPE_BFLOAT16_KHR, converts);
    can.converts_matrices = converts;
    // Volta's threads hold each element twice. It has no conversions.
    can.packs_matrices = (adapter.properties.vendorID == kNvidia || can.is_software) && converts &&
                         shape->depth * shape->columns == 8 * can.subgroup_size;
#endif
  }

  std::vector<VkExtensionProperties> extensions_;
  bool has_one_subgroup_size_ = false;
};

int rank_of(const Adapter& adapter) {
  if (adapter.capabilities.is_software) return adapter.lack.empty() ? 3 : 4;
  if (!adapter.lack.empty()) return 2;
  return adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0 : 1;
}

}  // namespace

std::vector<Adapter> find_adapters() {
  const Instance& loaded = instance();
  if (loaded.handle == VK_NULL_HANDLE) return {};
  std::vector<Adapter> adapters;
  for (VkPhysicalDevice handle : enumerate<VkPhysicalDevice>(
           [&](uint32_t*count, auto items) { return vkEnumeratePhysicalDevices(loaded.handle, count, items); })) {
    Probe probe(handle);
    probe.adapter.lack = probe.run();
    adapters.push_back(std::move(probe.adapter));
  }
  std::ranges::stable_sort(adapters, {}, rank_of);
  return adapters;
}

VkDevice create_device(const Adapter& adapter) {
  const Capabilities& can = adapter.capabilities;
  const bool controls_subgroups = adapter.asks_subgroup_size || adapter.asks_full_subgroups;
  Features features(has_vulkan_13(adapter.properties), controls_subgroups);
  features.all.features.shaderInt64 = VK_TRUE;
  features.all.features.shaderFloat64 = can.has_f64;
  features.v11.storageBuffer16BitAccess = VK_TRUE;
  features.v12.storageBuffer8BitAccess = VK_TRUE;
  features.v12.bufferDeviceAddress = VK_TRUE;
  features.v12.shaderFloat16 = can.rounds_to_f16;
  features.v13.shaderIntegerDotProduct = can.has_byte_dots;
  features.v12.shaderSubgroupExtendedTypes = can.subgroup_size > 1;
  features.v13.subgroupSizeControl = features.subgroups.subgroupSizeControl = adapter.asks_subgroup_size;
  features.v13.computeFullSubgroups = features.subgroups.computeFullSubgroups = adapter.asks_full_subgroups;

  std::vector<const char*> extensions;
  if (adapter.is_portability_subset) extensions.push_back(kPortabilitySubset);
  if (controls_subgroups && !has_vulkan_13(adapter.properties))
    extensions.push_back(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  auto statistics = structure<VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR);
  if (adapter.reports_statistics) {
    extensions.push_back(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
    statistics.pipelineExecutableInfo = VK_TRUE;
    chain(features.all, statistics);
  }
#if GRADC_MATRIX_UNITS
  if (can.f16_matrices) {
    extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
    features.matrices.cooperativeMatrix = features.v12.vulkanMemoryModel = features.v12.shaderFloat16 = VK_TRUE;
    // Checks use atomics of device scope, and SPIR-V 1.6 gives the workgroup size by constants.
    features.v12.vulkanMemoryModelDeviceScope = features.v13.maintenance4 = VK_TRUE;
    chain(features.all, features.matrices);
  }
  if (can.bf16_matrices) {
    extensions.push_back(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME);
    features.bf16.shaderBFloat16Type = features.bf16.shaderBFloat16CooperativeMatrix = VK_TRUE;
    chain(features.all, features.bf16);
  }
  if (can.converts_matrices) {
    extensions.push_back(VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME);
    features.conversions.cooperativeMatrixConversions = VK_TRUE;
    chain(features.all, features.conversions);
  }
#endif

  const float priority = 1;
  auto queue = structure<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
  queue.queueFamilyIndex = adapter.queue_family;
  queue.queueCount = 1;
  queue.pQueuePriorities = &priority;
  auto info = structure<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  info.pNext = &features.all;
  info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue;
  info.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();
  VkDevice device = VK_NULL_HANDLE;
  check(vkCreateDevice(adapter.handle, &info, nullptr, &device), "opening it");
  return device;
}

}  // namespace gradc::vulkan
