// The back end's Device: a context, its memory and its pipelines.
#pragma once

#include "backends/vulkan/heap.h"
#include "backends/vulkan/pipelines.h"

namespace gradc::vulkan {

class VulkanDevice : public Device {
 public:
  VulkanDevice(Adapter adapter, DeviceInfo info, bool every_kernel_waits, DiskCache cache);

  const DeviceInfo& info() const override { return info_; }
  const Target& target() const override { return target_; }
  const Counters& counters() const override { return context.counters; }

  std::unique_ptr<Storage> allocate(int64_t bytes) override { return memory.allocate(bytes); }
  void read(Location source, std::span<std::byte> bytes) override;
  void write(Location target, std::span<const std::byte> bytes) override;
  void write_together(std::span<const Upload> uploads) override;
  std::unique_ptr<Recording> record(const Plan& plan, std::span<const Location> buffers) override;

  Context context;
  Heap memory;
  Heap staging;
  Pipelines pipelines;
  // Recorded anew for each use: what goes before a launch's kernels, and after.
  Owned<VkCommandBuffer> prologue;
  Owned<VkCommandBuffer> epilogue;
  const bool full_barriers;

 private:
  DeviceInfo info_;
  Target target_;
};

// A plan as command buffers, recorded once. A launch puts its transfers around them and submits the whole.
std::unique_ptr<Recording> record_plan(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers);

}  // namespace gradc::vulkan
