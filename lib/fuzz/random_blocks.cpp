#include "fuzz/random_blocks.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <array>
#include "fuzz/graph_maker.h"

namespace gradc::fuzz {
namespace {

void put_number(std::byte* place, DType dtype, double value) {
  alignas(double) std::array<std::byte, sizeof(double)> aligned{};
  store_scalar(dtype, Scalar::of_real(value), aligned.data());
  std::memcpy(place, aligned.data(), size_of(dtype));
}

void put_scales(BlockFormat format, std::byte* block, double reach, Dice& dice) {
  // `steps` is how far from zero the block's integers go.
  const auto scale = [&](size_t offset, double steps, DType dtype = DType::F16) {
    put_number(block + offset, dtype, reach / steps);
  };
  // The second number moves the middle of the integers to zero.
  const auto scale_and_shift = [&](size_t offset, double steps, double middle) {
    scale(offset, steps);
    scale(offset + 2, steps / middle);
  };
  const auto scale_and_zero = [&](int64_t steps) {
    scale(0, static_cast<double>(steps), DType::F32);
    put_number(block + 4, DType::F16, static_cast<double>(dice.between(0, steps)));
  };
  using enum BlockFormat;
  switch (format) {
    case F16: return scale(0, 1);
    case BF16: return scale(0, 1, DType::BF16);
    case Q8_0:
    case IQ4_NL: return scale(0, 128);
    case Q4_0: return scale(0, 8);
    case Q4_1: return scale_and_shift(0, 8, -7.5);
    case Q5_0: return scale(0, 16);
    case Q5_1: return scale_and_shift(0, 16, -15.5);
    case Q2_K: return scale_and_shift(80, 3 * 15, 1.5);
    case Q3_K: return scale(108, 4 * 32);
    case Q4_K: return scale_and_shift(0, 15 * 63, 7.5);
    case Q5_K: return scale_and_shift(0, 31 * 63, 15.5);
    case Q6_K: return scale(208, 32 * 128);
    case IQ4_XS: return scale(0, 128 * 32);
    case MXFP4: return put_number(block, DType::U8, std::clamp(std::logb(reach / 6) + 127, 0.0, 254.0));
    case Q4_S: return scale(0, 8, DType::F32);
    case Q4_Z: return scale_and_zero(15);
    case Q8_Z: return scale_and_zero(255);
  }
}

}  // namespace

Tensor random_blocks(BlockFormat format, const Shape& shape, double reach, uint64_t seed) {
  constexpr int64_t kShares = 1 << 12;
  Dice dice(seed);
  Tensor bytes(DType::U8, shape_of_bytes(format, shape));
  const std::span<std::byte> all = bytes.mutable_bytes();
  for (size_t first = 0; first < all.size(); first += sizeof(uint64_t)) {
    const uint64_t bits = dice.bits();
    std::memcpy(&all[first], &bits, std::min(sizeof bits, all.size() - first));
  }
  for (size_t first = 0; first < all.size(); first += traits_of(format).bytes)
    put_scales(format, &all[first], reach * static_cast<double>(dice.between(-kShares, kShares)) / kShares, dice);
  return Tensor::of_blocks(format, bytes);
}

}  // namespace gradc::fuzz
