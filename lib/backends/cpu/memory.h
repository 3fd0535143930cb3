// Host memory for tensors and scratch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tensor/shape.h"

namespace gradc::cpu {

constexpr int64_t kCacheLine = 64;

// Aligned to a cache line, with a readable margin at each end, so that a routine may load whole vectors that only
// partly lie inside.
class Memory {
 public:
  static constexpr int64_t kMargin = 512;

  explicit Memory(int64_t bytes);
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

 private:
  void* allocation_ = nullptr;
  size_t mapped_bytes_ = 0;  // 0 for an allocation from the heap.
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

// Packs lasting allocations together, so that small ones get huge pages too. A slab goes when its last allocation does.
class Slabs {
 public:
  std::shared_ptr<std::byte> allocate(int64_t bytes);

 private:
  std::weak_ptr<Memory> open_;
  int64_t used_ = 0;
};

// Where a buffer is now. A kernel keeps one of these and no pointer, since a loop moves its buffers from pass to pass.
template <class T = std::byte>
class Address {
 public:
  Address() = default;
  explicit Address(std::byte* const* cell) : cell_(cell) {}
  operator T*() const { return reinterpret_cast<T*>(*cell_); }

 private:
  static constexpr std::byte* kNowhere = nullptr;
  std::byte* const* cell_ = &kNowhere;
};

// Hands out the offsets of the parts of a scratch area.
class ScratchLayout {
 public:
  int64_t add(int64_t bytes) {
    const int64_t offset = size_;
    size_ += round_up(bytes, kCacheLine);
    return offset;
  }
  int64_t size() const { return size_; }

 private:
  int64_t size_ = 0;
};

template <class T>
T* as(std::byte* bytes) {
  return reinterpret_cast<T*>(bytes);
}
template <class T>
const T* as(const std::byte* bytes) {
  return reinterpret_cast<const T*>(bytes);
}

}  // namespace gradc::cpu
