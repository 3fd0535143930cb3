#include "backends/vulkan/transfers.h"

#include <algorithm>
#include <cstring>

namespace gradc::vulkan {

void Transfers::copy(VkCommandBuffer commands, const Copy& copy) {
  has_copied_ = true;
  record(commands, copy);
}

void Transfers::record(VkCommandBuffer commands, const Copy& copy) const {
  if (copy.bytes == 0) return;
  const Allocation& source = allocation_of(copy.source);
  Allocation& target = allocation_of(copy.target);
  ++target.version;
  const VkBufferCopy region{static_cast<VkDeviceSize>(source.offset() + copy.source.offset),
                            static_cast<VkDeviceSize>(target.offset() + copy.target.offset),
                            static_cast<VkDeviceSize>(copy.bytes)};
  context_.vk.vkCmdCopyBuffer(commands, source.buffer(), target.buffer(), 1, &region);
}

void Transfers::upload(VkCommandBuffer commands, const Upload& upload) {
  if (upload.bytes.empty()) return;
  if (allocation_of(upload.target).is_mapped() && !has_copied_) {
    ++allocation_of(upload.target).version;
    return in_place_.push_back(upload);
  }
  for (int64_t done = 0; done < std::ssize(upload.bytes); done += Heap::kBlockBytes) {
    const int64_t bytes = std::min(std::ssize(upload.bytes) - done, Heap::kBlockBytes);
    Allocation& staged = *staged_.emplace_back(staging_.allocate(bytes));
    std::memcpy(staged.host(), upload.bytes.data() + done, bytes);
    record(commands, {{&staged}, {upload.target.storage, upload.target.offset + done}, bytes});
  }
}

void Transfers::download(VkCommandBuffer commands, Location source, std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  if (const Allocation& shared = allocation_of(source); shared.is_quick_to_read()) {
    deliveries_.emplace_back(shared.host() + source.offset, bytes);
    return;
  }
  for (int64_t done = 0; done < std::ssize(bytes); done += Heap::kBlockBytes) {
    const int64_t size = std::min(std::ssize(bytes) - done, Heap::kBlockBytes);
    Allocation& staged = *staged_.emplace_back(staging_.allocate(size));
    deliveries_.emplace_back(staged.host(), bytes.subspan(done, size));
    record(commands, {{source.storage, source.offset + done}, {&staged}, size});
  }
}

bool Transfers::write_in_place() const {
  for (const auto& [target, bytes] : in_place_)
    std::memcpy(allocation_of(target).host() + target.offset, bytes.data(), bytes.size());
  return !in_place_.empty();
}

void Transfers::deliver() const {
  for (const auto& [source, destination] : deliveries_) std::memcpy(destination.data(), source, destination.size());
}

}  // namespace gradc::vulkan
