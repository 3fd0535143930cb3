// Brings memory into the cache a little at a time, between the steps of other work. A burst of requests would stall the
// core until most were met.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/memory.h"

namespace gradc::cpu {

// For a loop that is one of a tile's several steps, so that memory is read while the others compute.
__attribute__((always_inline)) inline void prefetch_later_tile(const void* current) {
  constexpr int64_t kDistance = 4096;
  __builtin_prefetch(static_cast<const std::byte*>(current) + kDistance);
}

class Lookahead {
 public:
  Lookahead(std::span<const std::byte> memory, int64_t steps)
      : data_(memory.data()),
        stream_bytes_(std::ssize(memory) / kStreams),
        step_bytes_(memory.empty() ? 0 : ceil_div(stream_bytes_, steps)) {}

  // Always inlined, or else GCC would call it from code for another instruction set.
  __attribute__((always_inline)) void step() {
    due_ = due_ + step_bytes_ < stream_bytes_ ? due_ + step_bytes_ : stream_bytes_;
    for (; done_ < due_; done_ += kCacheLine) {
#pragma GCC unroll 4
      for (int64_t stream = 0; stream < kStreams; ++stream)
        __builtin_prefetch(data_ + stream * stream_bytes_ + done_, 0, 2);
    }
  }

 private:
  static constexpr int64_t kStreams = 4;  // Main memory serves several much faster than one.

  const std::byte* data_;
  int64_t stream_bytes_;
  int64_t step_bytes_;
  int64_t due_ = 0;
  int64_t done_ = 0;
};

}  // namespace gradc::cpu
