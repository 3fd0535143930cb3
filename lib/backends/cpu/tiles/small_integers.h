// A buffer of i32 whose element i is i, from -1 up. With it an Inside and most Indexes are plain loads.
#pragma once

#include <memory>
#include <numeric>

#include "backends/cpu/memory.h"
#include "graph/affine.h"

namespace gradc::cpu {

constexpr int32_t kTrue = -1;  // As a tile holds it.
constexpr int64_t kSmallIntegers = 4096;

inline bool are_small_integers(const Affine& index, const Shape& space) {
  return index.stays_below(kSmallIntegers, space);
}

inline Address<> small_integers() {
  static const auto table = [] {
    auto memory = std::make_unique<Memory>(kCacheLine + 4 * kSmallIntegers);
    std::iota(as<int32_t>(memory->data()), as<int32_t>(memory->data() + memory->size()), -kCacheLine / 4);
    return memory;
  }();
  static std::byte* const zero = table->data() + kCacheLine;
  return Address<>(&zero);
}

}  // namespace gradc::cpu
