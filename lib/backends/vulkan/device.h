// The back end's Device: a context, its memory and its pipelines.
#pragma once

#include "backends/vulkan/heap.h"
#include "backends/vulkan/pipelines.h"

namespace gradc::vulkan {

class VulkanDevice : public Device, public Tunable {
 public:
  VulkanDevice(Adapter adapter, DeviceInfo info, bool every_kernel_waits, DiskCache cache,
               std::filesystem::path tuning_file = {});

  const DeviceInfo& info() const override { return info_; }
  const Target& target() const override { return target_; }
  const Counters& counters() const override { return context.counters; }

  std::unique_ptr<Storage> allocate(int64_t bytes) override { return memory.allocate(bytes); }
  void read(Location source, std::span<std::byte> bytes) override;
  void write(Location target, std::span<const std::byte> bytes) override;
  void write_together(std::span<const Upload> uploads) override;
  std::unique_ptr<Recording> record(const Plan& plan, std::span<const Location> buffers) override;

  std::map<size_t, TileOptions> tile_options(const Plan& plan) const override;
  const TileChoices& tile_choices() const override { return context.capabilities().tuned; }
  void set_tile_choices(TileChoices choices) override { context.set_tuned(std::move(choices)); }
  const std::filesystem::path& tuning_file() const override { return tuning_file_; }
  void keep_tile_choices(const TileChoices& choices) const override;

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
  std::filesystem::path tuning_file_;
};

// A plan as command buffers, recorded once. A launch puts its transfers around them and submits the whole.
std::unique_ptr<Recording> record_plan(VulkanDevice& device, const Plan& plan, std::span<const Location> buffers);

}  // namespace gradc::vulkan
