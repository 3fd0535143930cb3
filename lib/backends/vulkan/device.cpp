#include "backends/vulkan/device.h"

#include <algorithm>

#include <array>
#include "backends/vulkan/transfers.h"
#include "backends/vulkan/vulkan_backend.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::vulkan {
namespace {

DeviceInfo describe(const Adapter& adapter, size_t index) {
  DeviceInfo info{fmt::format("vulkan:{}", index), adapter.properties.deviceName, !adapter.capabilities.is_software};
  for (uint32_t heap = 0; heap < adapter.memory.memoryHeapCount; ++heap) {
    const VkMemoryHeap& memory = adapter.memory.memoryHeaps[heap];
    if ((memory.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0) continue;
    info.memory_bytes = std::max(info.memory_bytes, static_cast<int64_t>(memory.size));
  }
  const uint32_t version = adapter.properties.apiVersion;
  info.has_f64 = adapter.capabilities.has_f64;
  info.properties = describe(adapter.capabilities);
  info.properties.insert(info.properties.begin(),
                         {"driver", fmt::format("{}, Vulkan {}.{}", adapter.driver, VK_API_VERSION_MAJOR(version),
                                                VK_API_VERSION_MINOR(version))});
  return info;
}

std::vector<Adapter> restricted_adapters(const DeviceOptions& options, std::vector<std::string>& refusals) {
  std::vector<Adapter> adapters = find_adapters(refusals);
  for (Adapter& adapter : adapters) adapter.capabilities = restricted(adapter.capabilities, options);
  return adapters;
}

}  // namespace

VulkanDevice::VulkanDevice(Adapter adapter, DeviceInfo info, bool every_kernel_waits, DiskCache cache)
    : context(std::move(adapter)),
      memory(context, Heap::Kind::Device),
      staging(context, Heap::Kind::Host),
      pipelines(context, std::move(cache)),
      prologue(context.allocate_commands()),
      epilogue(context.allocate_commands()),
      full_barriers(every_kernel_waits),
      info_(std::move(info)),
      target_(target_for(context.capabilities())) {}

void VulkanDevice::read(Location source, std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  Transfers transfers(context, staging);
  VkCommandBuffer commands = epilogue.get();
  context.begin(commands);
  transfers.download(commands, source, bytes);
  context.barrier(commands, kTransfer, kHost);
  context.end(commands);
  context.submit({&commands, 1});
  transfers.deliver();
  ++context.counters.downloads;
  context.counters.download_bytes += std::ssize(bytes);
}

void VulkanDevice::write(Location target, std::span<const std::byte> bytes) {
  if (!bytes.empty()) write_together(std::array{Upload{target, bytes}});
}

void VulkanDevice::write_together(std::span<const Upload> uploads) {
  Transfers transfers(context, staging);
  VkCommandBuffer commands = prologue.get();
  context.begin(commands);
  for (const Upload& upload : uploads) transfers.upload(commands, upload);
  context.end(commands);
  context.submit({&commands, 1});
  context.counters.uploads += std::ssize(uploads);
  for (const Upload& upload : uploads) context.counters.upload_bytes += std::ssize(upload.bytes);
}

std::unique_ptr<Recording> VulkanDevice::record(const Plan& plan, std::span<const Location> buffers) {
  return record_plan(*this, plan, buffers);
}

std::vector<DeviceInfo> list_devices(const DeviceOptions& options) {
  std::vector<std::string> refusals;
  std::vector<DeviceInfo> devices;
  for (const Adapter& adapter : restricted_adapters(options, refusals))
    devices.push_back(describe(adapter, devices.size()));
  return devices;
}

std::unique_ptr<Device> open_device(size_t index, const DeviceOptions& options) {
  std::vector<std::string> refusals;
  const std::vector<Adapter> adapters = restricted_adapters(options, refusals);
  if (adapters.empty()) {
    fail_system(
        "there is no Vulkan device: {}. Install libvulkan1 and your GPU's driver, or mesa-vulkan-drivers, which also "
        "runs without a GPU",
        refusals.empty() ? "no driver offers one" : join(refusals, "; "));
  }
  if (index >= adapters.size()) {
    std::vector<std::string> names;
    for (const DeviceInfo& device : list_devices(options))
      names.push_back(fmt::format("{} ({})", device.id, device.name));
    fail_system("there is no device vulkan:{}; there is {}", index, join(names, ", "));
  }
  return std::make_unique<VulkanDevice>(adapters[index], describe(adapters[index], index), options.full_barriers,
                                        DiskCache(DiskCache::default_folder()));
}

}  // namespace gradc::vulkan
