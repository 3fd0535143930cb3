// Other makers' drivers, stood in for by editing the answers of the one at hand.
#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "backends/vulkan/codegen/shader_library.h"
#include "backends/vulkan/rig.h"
#include "backends/vulkan/spirv.h"
#include "backends/vulkan/tuning_file.h"
#include "backends/vulkan/vulkan_backend.h"
#include "scratch.h"

namespace gradc::vulkan::test {
namespace {

VkPhysicalDeviceSubgroupSizeControlProperties* subgroup_control(VkPhysicalDeviceProperties2* answer) {
  return find_link<VkPhysicalDeviceSubgroupSizeControlProperties>(
      answer, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
}

Adapter first_adapter() { return find_adapters().at(0); }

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
          v13->maxBufferSize = limits.maxBufferSize;
        }
        if (auto* control = subgroup_control(answer)) {
          control->minSubgroupSize = control->maxSubgroupSize = limits.minSubgroupSize;
          control->maxComputeWorkgroupSubgroups = limits.maxComputeWorkgroupSubgroups;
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

// A sum of each row, which takes shuffles where a device has them.
void check_sums_by_subgroups(int subgroup_size) {
  Rig rig;
  REQUIRE(rig.capabilities().subgroup_size == subgroup_size);
  const Shape space = {3, 100};
  Body body{{load(contiguous(0, DType::F32, space)), {inst::Reduce{Function::Add}, DType::F32, {ValueId(0)}}},
            {{{BufferId(1), DType::F32, Affine::along(2, 0)}, ValueId(1)}}};
  const Kernel kernel{RowKernel{space, 1, body}};
  CHECK(lower_kernel(kernel, rig.capabilities()).dispatches[0].shader.uses_subgroups);
  std::vector<Tensor> tensors = {Tensor::of_reals(DType::F32, space, Reals(300, 0.5)), poisoned(DType::F32, {3})};
  rig.run({kernel}, tensors);
  CHECK(tensors[1].reals() == Reals(3, 50));
}

TEST_CASE("a device keeps its subgroups where their size cannot be chosen") {
  const int size = first_adapter().capabilities.subgroup_size;
  if (!first_adapter().capabilities.is_software) return;  // A GPU's own size may not be the one that gradc asks for.
  SUBCASE("for compute shaders") {
    const Replaced<vkGetPhysicalDeviceProperties2> replaced(
        [](VkPhysicalDevice device, VkPhysicalDeviceProperties2* answer) {
          Replaced<vkGetPhysicalDeviceProperties2>::real(device, answer);
          if (auto* control = subgroup_control(answer)) control->requiredSubgroupSizeStages = 0;
        });
    CHECK_FALSE(first_adapter().asks_subgroup_size);
    check_sums_by_subgroups(size);
  }
  SUBCASE("in Vulkan 1.2") {
    const Replaced<vkGetPhysicalDeviceProperties> replaced(
        [](VkPhysicalDevice device, VkPhysicalDeviceProperties* answer) {
          Replaced<vkGetPhysicalDeviceProperties>::real(device, answer);
          answer->apiVersion = VK_API_VERSION_1_2;
        });
    CHECK(first_adapter().asks_subgroup_size);
    check_sums_by_subgroups(size);
    const Replaced<vkEnumerateDeviceExtensionProperties> no_extensions(
        [](VkPhysicalDevice, const char*, uint32_t* count, VkExtensionProperties*) {
          *count = 0;
          return VK_SUCCESS;
        });
    CHECK_FALSE(first_adapter().asks_full_subgroups);
    check_sums_by_subgroups(size);
  }
}

TEST_CASE("a GPU that lacks a feature is not passed over for software") {
  // The device at hand twice: first as software, and then as a GPU with an old driver.
  static int asked = 0;
  static VkPhysicalDevice handle = first_adapter().handle;
  const Replaced<vkEnumeratePhysicalDevices> twice([](VkInstance, uint32_t* count, VkPhysicalDevice* devices) {
    asked = 0;
    *count = 2;
    if (devices != nullptr) devices[0] = devices[1] = handle;
    return VK_SUCCESS;
  });
  const Replaced<vkGetPhysicalDeviceProperties> replaced(
      [](VkPhysicalDevice device, VkPhysicalDeviceProperties* answer) {
        Replaced<vkGetPhysicalDeviceProperties>::real(device, answer);
        answer->deviceType = asked++ == 0 ? VK_PHYSICAL_DEVICE_TYPE_CPU : VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
        if (asked == 2) answer->apiVersion = VK_API_VERSION_1_1;
      });
  REQUIRE(list_devices({}).size() == 1);
  CHECK(list_devices({})[0].id == "vulkan:1");
  REQUIRE(list_unusable_devices().size() == 1);
  CHECK(list_unusable_devices()[0].id == "vulkan:0");
  check_fails([] { open_device(0, {}); }, "lacks Vulkan 1.2", ErrorKind::SystemFailure);
  check_fails([] { open_device(0, {}); }, "there is vulkan:1 (", ErrorKind::SystemFailure);
  CHECK(open_device(1, {})->info().is_software());
}

TEST_CASE("a list of devices that fails half way is empty") {
  const Replaced<vkEnumeratePhysicalDevices> replaced_devices(
      [](VkInstance, uint32_t* count, VkPhysicalDevice* devices) {
        *count = 2;
        return devices == nullptr ? VK_SUCCESS : VK_ERROR_INITIALIZATION_FAILED;
      });
  CHECK(find_adapters().empty());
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

TEST_CASE("shared memory is used in place unless the host sees only a window of it") {
  const auto is_mapped = [](VkDeviceSize window_bytes) {
    Adapter adapter = first_adapter();
    adapter.capabilities.shares_memory = true;
    adapter.memory = {.memoryTypeCount = 2, .memoryHeapCount = 2};
    adapter.memory.memoryHeaps[0].size = window_bytes;
    adapter.memory.memoryHeaps[1].size = 1 << 30;
    constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    adapter.memory.memoryTypes[0] = {kLocal, 1};
    adapter.memory.memoryTypes[1] = {
        kLocal | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, 0};
    Context context(adapter);
    // The real device has only the first type.
    static VolkDeviceTable real;
    real = context.vk;
    context.vk.vkGetBufferMemoryRequirements = [](VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
      real.vkGetBufferMemoryRequirements(device, buffer, needs);
      needs->memoryTypeBits = 3;
    };
    context.vk.vkAllocateMemory = [](VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks*,
                                     VkDeviceMemory* memory) {
      VkMemoryAllocateInfo first = *info;
      first.memoryTypeIndex = 0;
      return real.vkAllocateMemory(device, &first, nullptr, memory);
    };
    return Heap(context, Heap::Kind::Device).allocate(1)->is_mapped();
  };
  if (!first_adapter().capabilities.is_software) return;  // A GPU's first type may not be one that can be mapped.
  CHECK(is_mapped(1 << 30));
  CHECK_FALSE(is_mapped(1 << 28));
}

TEST_CASE("a call that downloads nothing still hands shared memory back to the host") {
  static VkAccessFlags last_access;
  Rig rig([](Capabilities& device) { device.shares_memory = true; });
  rig.device.context.vk.vkCmdPipelineBarrier = [](VkCommandBuffer, VkPipelineStageFlags, VkPipelineStageFlags,
                                                  VkDependencyFlags, uint32_t, const VkMemoryBarrier* barrier,
                                                  auto...) { last_access = barrier->dstAccessMask; };
  rig.load({{elementwise(Function::Neg, DType::F32, 2)}}, {8, 8});
  CHECK(last_access == (VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT));
}

TEST_CASE("those who tune at the same time keep each other's choices") {
  const ScratchFolder folder;
  const std::filesystem::path path = folder / "tuning/device.json";
  const Adapter adapter = first_adapter();
  const auto add = [&](int first) {
    for (int i = first; i < 40; i += 4) add_to_tuning_file(path, adapter, {{std::to_string(i), {"rows"}}});
  };
  std::vector<std::jthread> threads;
  for (const int first : {0, 1, 2, 3}) threads.emplace_back(add, first);
  threads.clear();
  add_to_tuning_file(path, adapter, {{"0", {"32x32x16", 2}}});
  const TileChoices choices = read_tuning_file(path);
  CHECK(choices.size() == 40);
  CHECK(choices.at("0").splits == 2);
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
