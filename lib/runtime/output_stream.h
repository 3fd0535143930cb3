// Results that leave a call while its later kernels have yet to run.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

namespace gradc {

struct OutputStream {
  struct Place {
    std::span<std::byte> bytes;
    size_t group = 0;  // They are numbered from 0, with none left out.
  };

  std::vector<Place> places{};  // One for each streamed output.
  // Called once for each group, as soon as its places are filled. If the call is skipped, their values mean nothing.
  std::function<void(size_t group)> deliver{};
};

}  // namespace gradc
