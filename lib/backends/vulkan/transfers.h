// The copies of one submission, between the device and staging memory that lives as long as this does. Memory that the
// host shares is written and read in place.
#pragma once

#include <vector>

#include "backends/vulkan/heap.h"

namespace gradc::vulkan {

class Transfers {
 public:
  Transfers(const Context& context, Heap& staging) : context_(context), staging_(staging) {}

  // These record into `commands`.
  void copy(VkCommandBuffer commands, const Copy& copy);
  void upload(VkCommandBuffer commands, const Upload& upload);
  void download(VkCommandBuffer commands, Location source, std::span<std::byte> bytes);

  // Makes the uploads that are in place, just before the submission. Returns whether there were any.
  bool write_in_place() const;
  // Hands over the downloads, once the submission is complete.
  void deliver() const;

 private:
  void record(VkCommandBuffer commands, const Copy& copy) const;

  const Context& context_;
  Heap& staging_;
  std::vector<std::unique_ptr<Allocation>> staged_;
  std::vector<Upload> in_place_;
  std::vector<std::pair<const std::byte*, std::span<std::byte>>> deliveries_;
  bool has_copied_ = false;  // An upload in place would overtake the copy, which may be a backup of its target.
};

}  // namespace gradc::vulkan
