// The routines for 8-bit integers.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace gradc::cpu {

// Dot products take this many bytes of the depth at once.
constexpr int64_t kStepBytes = 4;

// AVX2's byte products add up in 16 bits, which saturate where the weights of one sign add up to more than 128. So a
// panel leaves out some weights of each such sum, and a spill adds them in a further step, for half of its columns.
struct Spill {
  static constexpr int64_t kColumns = 8;

  std::array<int8_t, kColumns * kStepBytes> weights;
  int64_t step;
};

// Columns of signed bytes, as [steps, panel_width, kStepBytes] with zeros past the ends.
struct BytePanel {
  const int8_t* weights = nullptr;
  int64_t safe_terms = 1;  // How many products can be added in 16 bits: 1, a pair, or the same pair of two steps.
  std::array<std::span<const Spill>, 2> spills{};  // Of each half.
};

// c[i, j] = the sum over k of a[i * a_pitch + k] * b(k, j), wrapping at 32 bits, for all of the panel's columns.
struct ByteProduct {
  const uint8_t* a;
  int64_t a_pitch;
  int64_t steps;
  const BytePanel* b;
  int32_t* c;
  int64_t c_pitch;
  // Memory to bring into the cache, this many bytes at each step.
  const int8_t* upcoming;
  int64_t upcoming_stride;
};

struct ByteProductRoutines {
  static constexpr int64_t kMostRows = 6;

  std::string_view name;
  int64_t panel_width;
  double products_per_cycle;
  // Null unless products can saturate. Then a panel with one safe term is given an `a` of u16, which this makes, up to
  // a whole vector.
  void (*widen)(const uint8_t* bytes, int64_t count, uint16_t* wide);
  std::array<void (*)(const ByteProduct&), kMostRows> multiply;  // For 1 row, 2 rows, and so on.
};

// No better than `limit`, as for choose_routines.
ByteProductRoutines choose_byte_products(std::string_view limit);

}  // namespace gradc::cpu
