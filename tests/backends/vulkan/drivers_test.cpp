// Other makers' drivers, stood in for by editing the answers of the one at hand.
#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/vulkan/codegen/shader_library.h"
#include "backends/vulkan/rig.h"
#include "backends/vulkan/spirv.h"
#include "scratch.h"

namespace gradc::vulkan::test {
namespace {

// Replaces one of the instance's functions until the end of a test.
template <auto& kFunction>
struct Replaced {
  using Function = std::remove_reference_t<decltype(kFunction)>;
  explicit Replaced(Function other) {
    instance();
    real = std::exchange(kFunction, other);
  }
  ~Replaced() { kFunction = real; }
  static inline Function real = nullptr;
};

template <class Structure>
Structure* find_link(void* head, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(head);
  while (link != nullptr && link->sType != type) link = link->pNext;
  return reinterpret_cast<Structure*>(link);
}

Adapter first_adapter() {
  std::vector<std::string> refusals;
  return find_adapters(refusals).at(0);
}

// A device of 1,024 threads and these limits.
Capabilities with_limits(uint32_t subgroup_size, uint32_t subgroups, VkDeviceSize buffer_bytes) {
  static VkPhysicalDeviceVulkan13Properties limits;
  limits.minSubgroupSize = subgroup_size;
  limits.maxComputeWorkgroupSubgroups = subgroups;
  limits.maxBufferSize = buffer_bytes;
  const Replaced<vkGetPhysicalDeviceProperties> replaced_properties(
      [](VkPhysicalDevice device, VkPhysicalDeviceProperties* answer) {
        Replaced<vkGetPhysicalDeviceProperties>::real(device, answer);
        answer->limits.maxComputeWorkGroupInvocations = answer->limits.maxComputeWorkGroupSize[0] = 1024;
      });
  const Replaced<vkGetPhysicalDeviceProperties2> replaced_more_properties(
      [](VkPhysicalDevice device, VkPhysicalDeviceProperties2* answer) {
        Replaced<vkGetPhysicalDeviceProperties2>::real(device, answer);
        if (auto* v13 = find_link<VkPhysicalDeviceVulkan13Properties>(
                answer, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES)) {
          v13->minSubgroupSize = v13->maxSubgroupSize = limits.minSubgroupSize;
          v13->maxComputeWorkgroupSubgroups = limits.maxComputeWorkgroupSubgroups;
          v13->maxBufferSize = limits.maxBufferSize;
        }
      });
  return first_adapter().capabilities;
}

TEST_CASE("limits at the ends of their range") {
  if (first_adapter().capabilities.subgroup_size == 1) {
    MESSAGE("skipped: this device cannot fix a subgroup's size");
    return;
  }
  const Capabilities amd = with_limits(32, UINT32_MAX, 0xfffffffc);
  CHECK(amd.subgroup_size == 32);
  CHECK(amd.max_threads == 1024);
  CHECK(amd.max_buffer == 0xffffff00);
  CHECK(with_limits(16, 56, 1 << 30).max_threads == 512);
  // Kernels count on 128 threads, so subgroups that allow fewer go unused.
  const Capabilities few = with_limits(4, 16, 1 << 30);
  CHECK(few.subgroup_size == 1);
  CHECK(few.max_threads == 1024);
}

TEST_CASE("a list of devices that fails half way is empty") {
  const Replaced<vkEnumeratePhysicalDevices> replaced_devices(
      [](VkInstance, uint32_t* count, VkPhysicalDevice* devices) {
        *count = 2;
        return devices == nullptr ? VK_SUCCESS : VK_ERROR_INITIALIZATION_FAILED;
      });
  std::vector<std::string> refusals;
  CHECK(find_adapters(refusals).empty());
}

TEST_CASE("a portability subset is acknowledged") {
  static constexpr char kSubset[] = "VK_KHR_portability_subset";
  const Replaced<vkEnumerateDeviceExtensionProperties> replaced_extensions(
      [](VkPhysicalDevice, const char*, uint32_t* count, VkExtensionProperties* extensions) {
        *count = 1;
        if (extensions != nullptr) std::memcpy(extensions->extensionName, kSubset, sizeof kSubset);
        return VK_SUCCESS;
      });
  const Replaced<vkCreateDevice> replaced_create(
      [](VkPhysicalDevice, const VkDeviceCreateInfo* info, const VkAllocationCallbacks*, VkDevice*) {
        const bool names_it =
            info->enabledExtensionCount == 1 && std::string_view(*info->ppEnabledExtensionNames) == kSubset;
        return names_it ? VK_SUCCESS : VK_ERROR_UNKNOWN;
      });
  CHECK_NOTHROW(create_device(first_adapter()));
}

TEST_CASE("the number of allocations stays within the device's limit") {
  Adapter adapter = first_adapter();
  adapter.properties.limits.maxMemoryAllocationCount = 2;
  const Context context(adapter);
  Heap heap(context, Heap::Kind::Device);
  const auto first = heap.allocate(Heap::kBlockBytes + 1);
  auto second = heap.allocate(Heap::kBlockBytes + 1);
  check_fails([&] { heap.allocate(1); }, "ran out of allocations", ErrorKind::SystemFailure);
  second.reset();
  CHECK_NOTHROW(heap.allocate(1));
}

TEST_CASE("memory that needs a feature is never chosen") {
  Adapter adapter = first_adapter();
  for (VkMemoryType& type : adapter.memory.memoryTypes)
    type.propertyFlags |= VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD;
  const Context context(adapter);
  check_fails([&] { Heap(context, Heap::Kind::Host).allocate(1); }, "no memory type", ErrorKind::SystemFailure);
}

TEST_CASE("a driver is told to keep NaN in each float type that a shader uses") {
  const Capabilities device{.has_f64 = true, .preserves_special_values = true};
  for (const DType dtype : {DType::F32, DType::F64}) {
    Module module = compile_shader(lower_kernel({elementwise(Function::Max, dtype, 8)}, device).dispatches[0].shader);
    preserve_special_f64(module);
    const auto keeps = [&](uint32_t width) {
      constexpr uint32_t kSignedZeroInfNanPreserve = 4461;
      const std::array mode = {kSignedZeroInfNanPreserve, width};
      return std::search(module.begin(), module.end(), mode.begin(), mode.end()) != module.end();
    };
    CHECK(keeps(32));
    CHECK(keeps(64) == (dtype == DType::F64));
  }
}

TEST_CASE("a shader whose interface is not the generator's is refused") {
  const Shader good = lower_kernel({elementwise(Function::Add, DType::F32, 8)}, {}).dispatches[0].shader;
  CHECK_NOTHROW(compile_shader(good));
  const auto check_refused = [&](std::string_view from, std::string_view to, const std::string& message) {
    Shader bad = good;
    bad.source = expand_includes(good.source);
    bad.source.replace(bad.source.rfind(from), from.size(), to);
    check_fails([&] { compile_shader(bad); }, message, ErrorKind::SystemFailure);
  };
  check_refused("local_size_x = THREADS", "local_size_x = THREADS / 2", "workgroup size");
  check_refused("local_size_x = THREADS", "local_size_x = THREADS, local_size_y = 2", "workgroup size");
  check_refused("#define ARGUMENTS 3", "#define ARGUMENTS 4", "push constants have");
  check_refused("#define ARGUMENTS_IN_TABLE 0", "#define ARGUMENTS_IN_TABLE 1", "push constants have");
  check_refused("int64_t first_group;\n  uint64_t addresses[ARGUMENTS];",
                "uint64_t addresses[ARGUMENTS];\n  int64_t first_group;", "push constants have");
  check_refused("void main()", "layout(binding = 0) buffer Bound { int bound; };\nvoid main()", "no descriptors");
}

TEST_CASE("a new driver does not get the old one's cached code") {
  const ScratchFolder folder;
  const auto compiled = [&](uint8_t uuid) {
    Adapter adapter = first_adapter();
    adapter.properties.pipelineCacheUUID[0] = uuid;
    const Context context(adapter);
    Pipelines pipelines(context, DiskCache(folder.path()));
    const Shader shader = empty_shader(0);
    pipelines.get({&shader});
    return pipelines.compiled();
  };
  CHECK(compiled(1) == 1);
  CHECK(compiled(1) == 0);
  CHECK(compiled(2) == 1);
}

}  // namespace
}  // namespace gradc::vulkan::test
