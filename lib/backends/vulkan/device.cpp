#include "backends/vulkan/device.h"

#include <algorithm>
#include <array>

#include "backends/vulkan/transfers.h"
#include "backends/vulkan/tuning_file.h"
#include "backends/vulkan/vulkan_backend.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::vulkan {
namespace {

DeviceInfo describe(const Adapter& adapter, size_t index) {
  DeviceInfo info{fmt::format("vulkan:{}", index), adapter.properties.deviceName, !adapter.capabilities.is_software};
  info.memory_bytes = adapter.capabilities.memory_bytes;
  const uint32_t version = adapter.properties.apiVersion;
  info.has_f64 = adapter.capabilities.has_f64;
  info.properties = describe(adapter.capabilities);
  info.properties.insert(info.properties.begin(),
                         {"driver", fmt::format("{}, Vulkan {}.{}", adapter.driver, VK_API_VERSION_MAJOR(version),
                                                VK_API_VERSION_MINOR(version))});
  return info;
}

std::vector<Adapter> restricted_adapters(const DeviceOptions& options) {
  std::vector<Adapter> adapters = find_adapters();
  for (Adapter& adapter : adapters) adapter.capabilities = restricted(adapter.capabilities, options);
  return adapters;
}

std::string usable_names(const DeviceOptions& options) {
  std::vector<std::string> names;
  for (const DeviceInfo& device : list_devices(options))
    names.push_back(fmt::format("{} ({}{})", device.id, device.name, device.is_software() ? ", in software" : ""));
  return names.empty() ? "none that gradc can use" : join(names, ", ");
}

}  // namespace

VulkanDevice::VulkanDevice(Adapter adapter, DeviceInfo info, bool every_kernel_waits, DiskCache cache,
                           std::filesystem::path tuning_file)
    : context(std::move(adapter)),
      memory(context, Heap::Kind::Device),
      staging(context, Heap::Kind::Host),
      pipelines(context, std::move(cache)),
      prologue(context.allocate_commands()),
      epilogue(context.allocate_commands()),
      full_barriers(every_kernel_waits),
      info_(std::move(info)),
      target_(target_for(context.capabilities())),
      tuning_file_(std::move(tuning_file)) {
  context.set_tuned(read_tuning_file(tuning_file_));
}

std::map<size_t, TileOptions> VulkanDevice::tile_options(const Plan& plan) const {
  const Capabilities& can = context.capabilities();
  const PlanContext surroundings = context_of(plan);
  std::map<size_t, TileOptions> options;
  for (size_t kernel = 0; kernel < plan.kernels.size(); ++kernel) {
    if (!std::holds_alternative<ContractionKernel>(plan.kernels[kernel].work)) continue;
    if (const std::optional<ProductShape> shape = lower_kernel(plan.kernels[kernel], can, surroundings).tiled)
      options[kernel] = tile_options_of(*shape, can);
  }
  return options;
}

void VulkanDevice::keep_tile_choices(const TileChoices& choices) const {
  add_to_tuning_file(tuning_file_, context.adapter(), choices);
}

void VulkanDevice::read(Location source, std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  Transfers transfers(context, staging);
  VkCommandBuffer commands = epilogue.get();
  context.begin(commands);
  transfers.download(commands, source, bytes);
  context.barrier(commands, kCompute | kTransfer, kHost);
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
  context.submit({&commands, 1}, transfers.write_in_place());
  context.counters.uploads += std::ssize(uploads);
  for (const Upload& upload : uploads) context.counters.upload_bytes += std::ssize(upload.bytes);
}

std::unique_ptr<Recording> VulkanDevice::record(const Plan& plan, std::span<const Location> buffers) {
  return record_plan(*this, plan, buffers);
}

std::vector<DeviceInfo> list_devices(const DeviceOptions& options) {
  const std::vector<Adapter> adapters = restricted_adapters(options);
  std::vector<DeviceInfo> devices;
  for (size_t index = 0; index < adapters.size(); ++index) {
    if (!adapters[index].lack.empty()) continue;
    devices.push_back(describe(adapters[index], index));
    const std::filesystem::path tuning = tuning_file_of(adapters[index], options.limits);
    if (std::error_code ignored; std::filesystem::exists(tuning, ignored))
      devices.back().properties.emplace_back("tuning file", tuning.string());
  }
  return devices;
}

std::vector<UnusableDevice> list_unusable_devices() {
  const std::vector<Adapter> adapters = find_adapters();
  std::vector<UnusableDevice> devices;
  for (size_t index = 0; index < adapters.size(); ++index) {
    const DeviceInfo info = describe(adapters[index], index);
    if (!adapters[index].lack.empty()) devices.push_back({info.id, info.name, std::string(adapters[index].lack)});
  }
  return devices;
}

std::unique_ptr<Device> open_device(size_t index, const DeviceOptions& options) {
  const std::vector<Adapter> adapters = restricted_adapters(options);
  if (adapters.empty()) {
    fail_system(
        "there is no Vulkan device: {}. Install libvulkan1 and your GPU's driver, or mesa-vulkan-drivers, which also "
        "runs without a GPU",
        instance().handle == VK_NULL_HANDLE ? instance().why_missing : "no driver offers one");
  }
  if (index >= adapters.size()) fail_system("there is no device vulkan:{}; there is {}", index, usable_names(options));
  if (const Adapter& wanted = adapters[index]; !wanted.lack.empty()) {
    fail_system("vulkan:{} ({}) lacks {}, which a newer driver may have; there is {}", index,
                wanted.properties.deviceName, wanted.lack, usable_names(options));
  }
  return std::make_unique<VulkanDevice>(adapters[index], describe(adapters[index], index), options.full_barriers,
                                        DiskCache(DiskCache::default_folder()),
                                        tuning_file_of(adapters[index], options.limits));
}

}  // namespace gradc::vulkan
