// Host memory for tensors and scratch.
#pragma once

#include <cstddef>
#include <cstdint>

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
