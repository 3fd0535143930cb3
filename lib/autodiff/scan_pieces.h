// How a long scan is cut up, where its gradient is summed and where a budget for memory needs it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace gradc::autodiff {

// The first pass of each piece, and then the end. They are symmetric, so a loop in reverse has the same pieces.
inline std::vector<int64_t> piece_bounds(int64_t steps) {
  constexpr int64_t kMostPieces = 31;
  const int64_t pieces = std::min(static_cast<int64_t>(std::sqrt(steps)) | 1, kMostPieces);
  std::vector<int64_t> bounds(pieces + 1);
  for (int64_t i = 0; i <= pieces / 2; ++i) {
    bounds[i] = i * steps / pieces;
    bounds[pieces - i] = steps - bounds[i];
  }
  return bounds;
}

}  // namespace gradc::autodiff
