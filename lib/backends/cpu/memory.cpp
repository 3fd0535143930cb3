#include "backends/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "support/error.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kHugePage = int64_t{1} << 21;

std::byte* align_up(void* address, int64_t alignment) {
  const auto bits = reinterpret_cast<intptr_t>(address);
  return static_cast<std::byte*>(address) + (round_up(bits, alignment) - bits);
}

// Tensors that began at the same place in their pages would compete for the same cache sets.
int64_t next_stagger() {
  static std::atomic<uint32_t> count;
  return int64_t{count++ % 16} * 13 * kCacheLine;
}

}  // namespace

Memory::Memory(int64_t bytes) : size_(bytes) {
  if (bytes < kHugePage) {
    allocation_ = std::calloc(bytes + 2 * kMargin + kCacheLine, 1);
    if (allocation_ == nullptr) fail_system("out of memory: the host cannot allocate {} bytes", bytes);
    data_ = align_up(allocation_, kCacheLine) + kMargin;
    return;
  }
  const int64_t lead = kMargin + next_stagger();
  mapped_bytes_ = kHugePage + lead + bytes + kMargin;
  allocation_ = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (allocation_ == MAP_FAILED) fail_system("out of memory: the host cannot allocate {} bytes", bytes);
  std::byte* first_page = align_up(allocation_, kHugePage);
  data_ = first_page + lead;
#ifdef MADV_HUGEPAGE
  madvise(first_page, (lead + bytes) / kHugePage * kHugePage, MADV_HUGEPAGE);  // Only a hint, so it may fail.
#endif
}

Memory::~Memory() {
  if (mapped_bytes_ == 0) {
    std::free(allocation_);
  } else {
    munmap(allocation_, mapped_bytes_);
  }
}

std::shared_ptr<std::byte> Slabs::allocate(int64_t bytes) {
  constexpr int64_t kLargestSlab = 16 * kHugePage;
  std::shared_ptr<Memory> slab = open_.lock();
  if (bytes > kLargestSlab / 8) {
    slab = std::make_shared<Memory>(bytes);
    return {slab, slab->data()};
  }
  if (!slab || used_ + bytes > slab->size()) {
    // They start small, so that a small model stays small.
    const int64_t size = slab ? std::min(4 * slab->size(), kLargestSlab) : 0;
    open_ = slab = std::make_shared<Memory>(std::max(size, bytes));
    used_ = 0;
  }
  std::byte* start = slab->data() + used_;
  used_ += round_up(bytes, kCacheLine);
  return {slab, start};
}

}  // namespace gradc::cpu
