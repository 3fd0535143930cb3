// A recipe for loading a repeating pattern of short runs, such as padding or pooling windows, by shuffling whole
// vectors. It takes a few cycles for each vector, where following the runs would take as many for each element.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/simd/routines.h"

namespace gradc::cpu {

class ShuffleTable {
 public:
  // `offsets` are those of one period of columns, or Run::kOutside, and each period lies `step` past the last.
  static std::optional<ShuffleTable> build(std::span<const int64_t> offsets, int64_t step, int64_t lanes);

  // For 32-bit elements, from a column that starts a vector. It reads and writes whole vectors.
  void load(const Routines& routines, std::byte* target, const std::byte* source, int64_t column,
            int64_t columns) const;

 private:
  int64_t lanes_ = 1;
  int64_t step_ = 0;
  std::vector<Shuffle> shuffles_;
  std::vector<int32_t> starts_;    // The first shuffle of each vector, and the end.
  std::vector<int32_t> patterns_;  // Without repeats, so that they take little cache.
};

}  // namespace gradc::cpu
