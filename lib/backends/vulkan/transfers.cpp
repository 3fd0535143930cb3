#include "backends/vulkan/transfers.h"

#include <algorithm>
#include <cstring>

namespace gradc::vulkan {

void Transfers::copy(VkCommandBuffer commands, const Copy& copy) const {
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
  for (int64_t done = 0; done < std::ssize(upload.bytes); done += Heap::kBlockBytes) {
    const int64_t bytes = std::min(std::ssize(upload.bytes) - done, Heap::kBlockBytes);
    Allocation& staged = *pieces_.emplace_back(Piece{staging_.allocate(bytes), {}}).staged;
    std::memcpy(staged.host(), upload.bytes.data() + done, bytes);
    copy(commands, {{&staged}, {upload.target.storage, upload.target.offset + done}, bytes});
  }
}

void Transfers::download(VkCommandBuffer commands, Location source, std::span<std::byte> bytes) {
  for (int64_t done = 0; done < std::ssize(bytes); done += Heap::kBlockBytes) {
    const int64_t size = std::min(std::ssize(bytes) - done, Heap::kBlockBytes);
    Allocation& staged = *pieces_.emplace_back(Piece{staging_.allocate(size), bytes.subspan(done, size)}).staged;
    copy(commands, {{source.storage, source.offset + done}, {&staged}, size});
  }
}

void Transfers::deliver() const {
  for (const Piece& piece : pieces_) {
    if (!piece.destination.empty())
      std::memcpy(piece.destination.data(), piece.staged->host(), piece.destination.size());
  }
}

}  // namespace gradc::vulkan
