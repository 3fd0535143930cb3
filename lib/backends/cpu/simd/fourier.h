// What Routines::transform is given: the Fourier transforms of as many lines as a vector has lanes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace gradc::cpu {

// Lines of numbers in memory, one for each lane. A number has a real part, and may have an imaginary one after it.
struct FourierLines {
  static constexpr int kMost = 16;

  std::byte* data = nullptr;
  int64_t parts = 2;
  int64_t stride = 2;  // Like the starts, it counts parts.
  std::array<int64_t, kMost> starts{};
  std::array<int64_t, kMost> lengths{};  // Later numbers read as zeros, and are not written.
};

// It splits each block of `radix * span` numbers, in place, into `radix` blocks that are transformed apart.
struct FourierStage {
  int64_t radix;  // 2, 4 or an odd prime.
  int64_t span;
  // Complex numbers: the radix's own roots of unity, then `radix - 1` twiddle factors for each position in the span.
  const std::byte* table;
};

struct FourierGroup {
  std::span<const FourierStage> stages;
  std::span<const int32_t> places;  // Where the stages leave each result.
  bool is_inverse;
  double scale;
  FourierLines input;
  FourierLines output;
  FourierLines factors;  // If it has data, each result is multiplied by one.
  std::byte* room;       // Two vectors for each place, or with factors, four.
};

}  // namespace gradc::cpu
