#include "backends/vulkan/heap.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "support/error.h"
#include "support/text.h"

namespace gradc::vulkan {
namespace {

constexpr VkMemoryPropertyFlags kMappable = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

bool is_empty(const Block& block) { return !block.gaps.empty() && block.gaps.begin()->second == block.bytes; }

}  // namespace

Allocation::~Allocation() { heap_.release(block_, offset_, bytes_); }

std::unique_ptr<Allocation> Heap::allocate(int64_t bytes) {
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  const auto take = [&](Block& block) -> std::unique_ptr<Allocation> {
    const auto gap =
        std::find_if(block.gaps.begin(), block.gaps.end(), [&](auto each) { return each.second >= bytes; });
    if (gap == block.gaps.end()) return nullptr;
    const auto [offset, size] = *gap;
    block.gaps.erase(gap);
    if (size > bytes) block.gaps[offset + bytes] = size - bytes;
    return std::make_unique<Allocation>(*this, block, offset, bytes);
  };
  for (Block& block : blocks_) {
    if (auto allocation = take(block)) return allocation;
  }
  return take(blocks_.emplace_back(create_block(std::max(bytes, kBlockBytes))));
}

void Heap::release(Block& block, int64_t offset, int64_t bytes) {
  auto gap = block.gaps.emplace(offset, bytes).first;
  if (const auto next = std::next(gap); next != block.gaps.end() && next->first == offset + bytes) {
    gap->second += next->second;
    block.gaps.erase(next);
  }
  if (gap != block.gaps.begin() && std::prev(gap)->first + std::prev(gap)->second == offset) {
    std::prev(gap)->second += gap->second;
    block.gaps.erase(gap);
  }
  if (!is_empty(block)) return;
  // Each call stages its transfers anew, and pinning host memory is slower than filling it.
  const ptrdiff_t spare_blocks = kind_ == Kind::Host ? 32 : 1;
  if (block.bytes > kBlockBytes || std::count_if(blocks_.begin(), blocks_.end(), is_empty) > spare_blocks) {
    blocks_.remove_if([&](const Block& each) { return &each == &block; });
  }
}

uint32_t Heap::choose_memory_type(uint32_t allowed) const {
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  // These need features that are not turned on.
  constexpr VkMemoryPropertyFlags kUnusable =
      VK_MEMORY_PROPERTY_PROTECTED_BIT | VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD;
  const VkPhysicalDeviceMemoryProperties& memory = context_.adapter().memory;
  const auto room_in = [&](uint32_t type) { return memory.memoryHeaps[memory.memoryTypes[type].heapIndex].size; };
  // Types are listed plainest and fastest first.
  const auto first_of = [&](std::initializer_list<VkMemoryPropertyFlags> wishes, VkDeviceSize least_room = 0) {
    for (const VkMemoryPropertyFlags flags : wishes) {
      for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
        const VkMemoryPropertyFlags has = memory.memoryTypes[type].propertyFlags;
        if (((allowed >> type) & 1U) != 0 && (has & (flags | kUnusable)) == flags && room_in(type) >= least_room)
          return std::optional(type);
      }
    }
    return std::optional<uint32_t>();
  };
  const auto plain = kind_ == Kind::Host ? first_of({kMappable | kCached, kMappable}) : first_of({kLocal, 0});
  if (!plain) fail_system("the Vulkan device has no memory type for buffers");
  if (kind_ == Kind::Host || !context_.capabilities().shares_memory) return *plain;
  // The host may see only a small window of the device's memory, which a model would soon fill.
  return first_of({kLocal | kMappable | kCached, kLocal | kMappable}, room_in(*plain)).value_or(*plain);
}

Block Heap::create_block(int64_t bytes) const {
  const VolkDeviceTable& vk = context_.vk;
  const std::string doing = fmt::format("allocating {}", format_bytes(bytes));
  if (const int64_t limit = context_.capabilities().max_buffer; bytes > limit) {
    fail_system("the Vulkan device ran out of memory while {}: its largest buffer is {}", doing, format_bytes(limit));
  }

  Block block;
  block.bytes = bytes;
  block.gaps[0] = bytes;
  auto buffer = structure<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
  buffer.size = bytes;
  buffer.usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT |
                 VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  block.buffer = context_.create(vk.vkCreateBuffer, vk.vkDestroyBuffer, buffer, doing);
  VkMemoryRequirements requirements{};
  vk.vkGetBufferMemoryRequirements(context_.device(), block.buffer.get(), &requirements);

  auto flags = structure<VkMemoryAllocateFlagsInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO);
  flags.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT;
  auto memory = structure<VkMemoryAllocateInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO);
  chain(memory, flags);
  memory.allocationSize = requirements.size;
  memory.memoryTypeIndex = choose_memory_type(requirements.memoryTypeBits);
  block.memory = context_.allocate_memory(memory, doing);
  check(vk.vkBindBufferMemory(context_.device(), block.buffer.get(), block.memory.get(), 0), doing);

  auto address = structure<VkBufferDeviceAddressInfo>(VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO);
  address.buffer = block.buffer.get();
  block.address = vk.vkGetBufferDeviceAddress(context_.device(), &address);
  ensure(block.address % 16 == 0, "a buffer is aligned for 16-byte loads");
  const VkMemoryPropertyFlags has = context_.adapter().memory.memoryTypes[memory.memoryTypeIndex].propertyFlags;
  block.is_cached = (has & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0;
  if ((kind_ == Kind::Host || context_.capabilities().shares_memory) && (has & kMappable) == kMappable) {
    void* mapped = nullptr;
    check(vk.vkMapMemory(context_.device(), block.memory.get(), 0, VK_WHOLE_SIZE, 0, &mapped), doing);
    block.mapped = static_cast<std::byte*>(mapped);
  }
  return block;
}

}  // namespace gradc::vulkan
