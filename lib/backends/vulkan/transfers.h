// The copies of one submission, between the device and staging memory that lives as long as this does.
#pragma once

#include <vector>

#include "backends/vulkan/heap.h"

namespace gradc::vulkan {

class Transfers {
 public:
  Transfers(const Context& context, Heap& staging) : context_(context), staging_(staging) {}

  // These record into `commands`.
  void copy(VkCommandBuffer commands, const Copy& copy) const;
  void upload(VkCommandBuffer commands, const Upload& upload);
  void download(VkCommandBuffer commands, Location source, std::span<std::byte> bytes);

  // Hands over the downloads, once the submission is complete.
  void deliver() const;

 private:
  struct Piece {
    std::unique_ptr<Allocation> staged;
    std::span<std::byte> destination;  // Empty for an upload.
  };

  const Context& context_;
  Heap& staging_;
  std::vector<Piece> pieces_;
};

}  // namespace gradc::vulkan
