// An open device and its one queue: command buffers in, and a wait until they are done.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <type_traits>

#include "backends/vulkan/adapter.h"

namespace gradc::vulkan {

// A Vulkan object that is destroyed with its owner.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

class Context {
 public:
  explicit Context(Adapter adapter);
  Context(const Context&) = delete;

  const Adapter& adapter() const { return adapter_; }
  const Capabilities& capabilities() const { return adapter_.capabilities; }
  void set_tuned(TileChoices choices) { adapter_.capabilities.tuned = std::move(choices); }
  VkDevice device() const { return device_.get(); }

  // Calls a vkCreate function, and pairs the result with its vkDestroy function.
  template <class Handle, class Info>
  Owned<Handle> create(VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                       void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*), const Info& info,
                       std::string_view doing) const {
    Handle handle = VK_NULL_HANDLE;
    check(make(device(), &info, nullptr, &handle), doing);
    return own(handle, destroy);
  }
  template <class Handle>
  Owned<Handle> own(Handle handle, void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*)) const {
    return {handle, [owner = device(), destroy](Handle owned) { destroy(owner, owned, nullptr); }};
  }

  Owned<VkDeviceMemory> allocate_memory(const VkMemoryAllocateInfo& info, std::string_view doing) const;
  Owned<VkCommandBuffer> allocate_commands() const;
  // Discards what `commands` held. One that `repeats` may stand several times in a submission.
  void begin(VkCommandBuffer commands, bool repeats = false) const;
  void end(VkCommandBuffer commands) const;
  // Everything written by the stages `from` is visible to the stages `to`: compute, indirect, transfer or host.
  void barrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to) const;

  // One vkQueueSubmit. Returns when it is complete. A continuation finishes what the one before began, so if it fails,
  // values are half changed and the device counts as lost.
  void submit(std::span<const VkCommandBuffer> commands, bool is_continuation = false);
  // Makes the device count as lost, after any other failure that leaves values half changed.
  void abandon() { is_lost_ = true; }

  VolkDeviceTable vk{};
  Counters counters;

 private:
  VkResult wait() const;

  Adapter adapter_;
  Owned<VkDevice> device_;
  VkQueue queue_ = VK_NULL_HANDLE;
  Owned<VkCommandPool> pool_;
  Owned<VkFence> fence_;
  mutable uint32_t allocations_ = 0;
  bool is_lost_ = false;
};

constexpr VkPipelineStageFlags kCompute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags kIndirect = VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT;
constexpr VkPipelineStageFlags kTransfer = VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkPipelineStageFlags kHost = VK_PIPELINE_STAGE_HOST_BIT;

}  // namespace gradc::vulkan
