#include "backends/vulkan/context.h"

#include <chrono>

namespace gradc::vulkan {

Context::Context(Adapter adapter) : adapter_(std::move(adapter)) {
  VkDevice handle = create_device(adapter_);
  volkLoadDeviceTable(&vk, handle);
  device_ = {handle, [destroy = vk.vkDestroyDevice](VkDevice owned) { destroy(owned, nullptr); }};
  vk.vkGetDeviceQueue(device(), adapter_.queue_family, 0, &queue_);

  auto pool = structure<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
  pool.flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT;
  pool.queueFamilyIndex = adapter_.queue_family;
  pool_ = create(vk.vkCreateCommandPool, vk.vkDestroyCommandPool, pool, "opening it");
  fence_ = create(vk.vkCreateFence, vk.vkDestroyFence,
                  structure<VkFenceCreateInfo>(VK_STRUCTURE_TYPE_FENCE_CREATE_INFO), "opening it");
}

Owned<VkCommandBuffer> Context::allocate_commands() const {
  auto info = structure<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
  info.commandPool = pool_.get();
  info.commandBufferCount = 1;
  VkCommandBuffer commands = VK_NULL_HANDLE;
  check(vk.vkAllocateCommandBuffers(device(), &info, &commands), "recording");
  return {commands, [this](VkCommandBuffer owned) { vk.vkFreeCommandBuffers(device(), pool_.get(), 1, &owned); }};
}

Owned<VkDeviceMemory> Context::allocate_memory(const VkMemoryAllocateInfo& info, std::string_view doing) const {
  // Past either limit, the call itself would be invalid.
  const VkPhysicalDeviceMemoryProperties& all = adapter_.memory;
  if (info.allocationSize > all.memoryHeaps[all.memoryTypes[info.memoryTypeIndex].heapIndex].size) {
    check(VK_ERROR_OUT_OF_DEVICE_MEMORY, doing);
  }
  if (allocations_ == adapter_.properties.limits.maxMemoryAllocationCount) check(VK_ERROR_TOO_MANY_OBJECTS, doing);
  VkDeviceMemory memory = VK_NULL_HANDLE;
  check(vk.vkAllocateMemory(device(), &info, nullptr, &memory), doing);
  ++allocations_;
  return {memory, [this](VkDeviceMemory owned) {
            vk.vkFreeMemory(device(), owned, nullptr);
            --allocations_;
          }};
}

void Context::begin(VkCommandBuffer commands, bool repeats) const {
  // Beginning resets only a buffer that was ended, and a call that failed may have left this one open.
  check(vk.vkResetCommandBuffer(commands, 0), "recording");
  auto info = structure<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
  if (repeats) info.flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT;
  check(vk.vkBeginCommandBuffer(commands, &info), "recording");
}

void Context::end(VkCommandBuffer commands) const { check(vk.vkEndCommandBuffer(commands), "recording"); }

void Context::barrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to) const {
  auto memory = structure<VkMemoryBarrier>(VK_STRUCTURE_TYPE_MEMORY_BARRIER);
  if ((from & kCompute) != 0) memory.srcAccessMask |= VK_ACCESS_SHADER_WRITE_BIT;
  if ((from & kTransfer) != 0) memory.srcAccessMask |= VK_ACCESS_TRANSFER_WRITE_BIT;
  if ((to & kCompute) != 0) memory.dstAccessMask |= VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
  if ((to & kTransfer) != 0) memory.dstAccessMask |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  if ((to & kIndirect) != 0) memory.dstAccessMask |= VK_ACCESS_INDIRECT_COMMAND_READ_BIT;
  if ((to & kHost) != 0) memory.dstAccessMask |= VK_ACCESS_HOST_READ_BIT;
  if ((to & kHost) != 0 && capabilities().shares_memory) memory.dstAccessMask |= VK_ACCESS_HOST_WRITE_BIT;
  vk.vkCmdPipelineBarrier(commands, from, to, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

// Waking from a blocking wait costs about 15 us, which only long work can hide. A software device needs the core.
VkResult Context::wait() const {
  using Clock = std::chrono::steady_clock;
  VkFence fence = fence_.get();
  if (!capabilities().is_software) {
    for (const auto stop = Clock::now() + std::chrono::milliseconds(4); Clock::now() < stop;) {
      if (const VkResult result = vk.vkGetFenceStatus(device(), fence); result != VK_NOT_READY) return result;
    }
  }
  VkResult result = VK_TIMEOUT;
  while (result == VK_TIMEOUT) result = vk.vkWaitForFences(device(), 1, &fence, VK_TRUE, UINT64_MAX);
  return result;
}

void Context::submit(std::span<const VkCommandBuffer> commands, bool is_continuation) {
  if (is_lost_) check(VK_ERROR_DEVICE_LOST, "running an earlier call");
  is_lost_ = is_continuation;  // Until it is under way.
  VkFence fence = fence_.get();
  check(vk.vkResetFences(device(), 1, &fence), "submitting work");
  auto info = structure<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
  info.commandBufferCount = static_cast<uint32_t>(commands.size());
  info.pCommandBuffers = commands.data();
  const VkResult submitted = vk.vkQueueSubmit(queue_, 1, &info, fence);
  // A submission that fails for want of memory has changed nothing. After any other failure, nothing can be trusted.
  const bool lacks_memory = submitted == VK_ERROR_OUT_OF_HOST_MEMORY || submitted == VK_ERROR_OUT_OF_DEVICE_MEMORY;
  is_lost_ = submitted != VK_SUCCESS && (is_continuation || !lacks_memory);
  check(submitted, "submitting work");
  ++counters.launches;
  if (const VkResult finished = wait(); finished != VK_SUCCESS) {
    is_lost_ = true;
    vk.vkDeviceWaitIdle(device());
    check(finished, "running a call");
  }
}

}  // namespace gradc::vulkan
