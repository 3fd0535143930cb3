#pragma once

#include <algorithm>

#include "backends/vulkan/codegen/shader_writer.h"

namespace gradc::vulkan {

// The sizes of shaders/bitonic.glsl, for lists of `length` entries.
struct BitonicSort {
  static constexpr int64_t kBytes = 16 << 10;  // The least shared memory that Vulkan allows.

  BitonicSort(int64_t length, int64_t entry_bytes, const Capabilities& device)
      : ways(std::min(power_of_two_above(length), kBytes / entry_bytes)),
        held(ways >= 256 ? 8 : 4),
        threads(std::min(static_cast<int>(ways / held), device.max_threads)) {}

  int64_t ways;
  int64_t held;
  int threads;
};

}  // namespace gradc::vulkan
