// Memory. A Vulkan allocation is slow and their number is limited, so small pieces share blocks.
#pragma once

#include <list>
#include <map>

#include "backends/vulkan/context.h"

namespace gradc::vulkan {

struct Block {
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;  // Over the whole of it.
  VkDeviceAddress address = 0;
  std::byte* mapped = nullptr;
  bool is_cached = false;  // Otherwise the host writes it quickly, but reads it very slowly.
  int64_t bytes = 0;
  std::map<int64_t, int64_t> gaps;  // Offset to size.
};

class Heap;
struct KeptCopy;

class Allocation : public Storage {
 public:
  Allocation(Heap& heap, Block& block, int64_t offset, int64_t bytes)
      : heap_(heap), block_(block), offset_(offset), bytes_(bytes) {}
  Allocation(const Allocation&) = delete;
  ~Allocation() override;

  VkBuffer buffer() const { return block_.buffer.get(); }
  int64_t offset() const { return offset_; }  // Into the buffer.
  VkDeviceAddress address() const { return block_.address + offset_; }
  bool is_mapped() const { return block_.mapped != nullptr; }
  bool is_quick_to_read() const { return is_mapped() && block_.is_cached; }
  std::byte* host() const { return block_.mapped + offset_; }

  uint64_t version = 1;  // Goes up whenever it is written.
  // Packed copies of it, which recordings share, by the code that makes each.
  std::map<std::string, std::weak_ptr<KeptCopy>> copies;

 private:
  Heap& heap_;
  Block& block_;
  int64_t offset_;
  int64_t bytes_;
};

struct KeptCopy {
  std::unique_ptr<Allocation> memory;
  const Allocation& weight;
  uint64_t version = 0;  // Of the weight, when it was last copied.
};

inline Allocation& allocation_of(Location location) { return static_cast<Allocation&>(*location.storage); }

class Heap {
 public:
  enum class Kind : uint8_t {
    Device,  // Mapped too, where the device shares the host's memory.
    Host,    // Mapped and coherent.
  };
  static constexpr int64_t kAlignment = kBufferAlignment;
  static constexpr int64_t kBlockBytes = int64_t{16} << 20;  // Anything larger has a block to itself.

  Heap(const Context& context, Kind kind) : context_(context), kind_(kind) {}

  std::unique_ptr<Allocation> allocate(int64_t bytes);

 private:
  friend class Allocation;
  void release(Block& block, int64_t offset, int64_t bytes);
  Block create_block(int64_t bytes) const;
  uint32_t choose_memory_type(uint32_t allowed) const;

  const Context& context_;
  Kind kind_;
  std::list<Block> blocks_;
};

}  // namespace gradc::vulkan
