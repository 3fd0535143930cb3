#include "tensor/block_format.h"

#include <array>
#include <cmath>
#include <cstring>

#include "support/error.h"

namespace gradc {
namespace {

using Bytes = const uint8_t*;

constexpr std::array<int, 16> kNonLinearSteps = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                 1,    13,   25,  38,  53,  69,  89,  113};
constexpr std::array<int, 16> kDoubledE2M1 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

template <class T>
T unaligned(Bytes bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

float f16_at(Bytes bytes) { return f16_to_float(unaligned<uint16_t>(bytes)); }
float times(float scale, int steps) { return scale * static_cast<float>(steps); }

// Element i of fields of `width` bits. Each `span` bytes hold their first elements in the lowest bits, the next in the
// bits above, and so on.
int field(Bytes bytes, int i, int width, int span) {
  const int layers = 8 / width;
  return bytes[i / (span * layers) * span + i % span] >> (i / span % layers * width) & ((1 << width) - 1);
}
int nibble(Bytes bytes, int i) { return field(bytes, i, 4, 16); }
int five_bits(Bytes high, int i) { return nibble(high + 4, i) | field(high, i, 1, 1) << 4; }

// Q4_K and Q5_K keep a 6-bit scale and a 6-bit minimum for each 32 elements in 12 bytes.
float with_scale_and_minimum(Bytes block, int i, int steps) {
  const Bytes packed = block + 4;
  const int group = i / 32;
  const auto six_bits = [&](int first, int shift) {
    return group < 4 ? packed[first + group] & 63
                     : (packed[group + 4] >> shift & 15) | packed[first + group - 4] >> 6 << 4;
  };
  return times(times(f16_at(block), six_bits(0, 0)), steps) - times(f16_at(block + 2), six_bits(4, 4));
}

float f16(Bytes block, int /*i*/) { return f16_at(block); }
float bf16(Bytes block, int /*i*/) { return bf16_to_float(unaligned<uint16_t>(block)); }
float q8_0(Bytes block, int i) { return times(f16_at(block), unaligned<int8_t>(block + 2 + i)); }
float q4_0(Bytes block, int i) { return times(f16_at(block), nibble(block + 2, i) - 8); }
float q4_1(Bytes block, int i) { return times(f16_at(block), nibble(block + 4, i)) + f16_at(block + 2); }
float q5_0(Bytes block, int i) { return times(f16_at(block), five_bits(block + 2, i) - 16); }
float q5_1(Bytes block, int i) { return times(f16_at(block), five_bits(block + 4, i)) + f16_at(block + 2); }

float q2_k(Bytes block, int i) {
  const int scales = block[i / 16];
  return times(times(f16_at(block + 80), scales & 15), field(block + 16, i, 2, 32)) -
         times(f16_at(block + 82), scales >> 4);
}

float q3_k(Bytes block, int i) {
  const int scale = field(block + 96, i / 16, 4, 8) | field(block + 104, i / 16, 2, 4) << 4;
  const int steps = field(block + 32, i, 2, 32) | field(block, i, 1, 32) << 2;
  return times(times(f16_at(block + 108), scale - 32), steps - 4);
}

float q4_k(Bytes block, int i) { return with_scale_and_minimum(block, i, field(block + 16, i, 4, 32)); }
float q5_k(Bytes block, int i) {
  return with_scale_and_minimum(block, i, field(block + 48, i, 4, 32) | field(block + 16, i, 1, 32) << 4);
}

float q6_k(Bytes block, int i) {
  const int steps = field(block, i, 4, 64) | field(block + 128, i, 2, 32) << 4;
  return times(times(f16_at(block + 208), unaligned<int8_t>(block + 192 + i / 16)), steps - 32);
}

float iq4_nl(Bytes block, int i) { return times(f16_at(block), kNonLinearSteps[nibble(block + 2, i)]); }
float iq4_xs(Bytes block, int i) {
  const int scale = field(block + 4, i / 32, 4, 1) | field(block + 2, i / 32, 2, 1) << 4;
  return times(times(f16_at(block), scale - 32), kNonLinearSteps[nibble(block + 8, i)]);
}
float mxfp4(Bytes block, int i) { return times(std::ldexp(1.0F, block[0] - 128), kDoubledE2M1[nibble(block + 1, i)]); }

float q4_s(Bytes block, int i) { return times(unaligned<float>(block), nibble(block + 4, i) - 8); }
float from_zero(Bytes block, int steps) {
  return (static_cast<float>(steps) - f16_at(block + 4)) * unaligned<float>(block);
}
float q4_z(Bytes block, int i) { return from_zero(block, nibble(block + 6, i)); }
float q8_z(Bytes block, int i) { return from_zero(block, block[6 + i]); }

template <float (*Element)(Bytes, int), int Elements>
constexpr BlockTraits format_row(BlockFormat format, std::string_view name, int64_t bytes,
                                 std::optional<DType> plain = {}) {
  const auto decode = [](Bytes block, float* elements) {
    for (int i = 0; i < Elements; ++i) elements[i] = Element(block, i);
  };
  return {format, name, Elements, bytes, decode, plain};
}

Shape with_last_axis_scaled(BlockFormat format, Shape shape, int64_t from, int64_t to, std::string_view unit) {
  if (shape.empty() || shape.back() % from != 0) {
    fail("a {} block has {} {}, so the last axis of {} must be a multiple of that", name_of(format), from, unit,
         format_shape(shape));
  }
  shape.back() = shape.back() / from * to;
  return shape;
}

}  // namespace

std::span<const BlockTraits> all_block_formats() {
  using enum BlockFormat;
  static constexpr std::array kFormats = {
      format_row<f16, 1>(F16, "f16", 2, DType::F16), format_row<bf16, 1>(BF16, "bf16", 2, DType::BF16),
      format_row<q8_0, 32>(Q8_0, "q8_0", 34),        format_row<q4_0, 32>(Q4_0, "q4_0", 18),
      format_row<q4_1, 32>(Q4_1, "q4_1", 20),        format_row<q5_0, 32>(Q5_0, "q5_0", 22),
      format_row<q5_1, 32>(Q5_1, "q5_1", 24),        format_row<q2_k, 256>(Q2_K, "q2_k", 84),
      format_row<q3_k, 256>(Q3_K, "q3_k", 110),      format_row<q4_k, 256>(Q4_K, "q4_k", 144),
      format_row<q5_k, 256>(Q5_K, "q5_k", 176),      format_row<q6_k, 256>(Q6_K, "q6_k", 210),
      format_row<iq4_nl, 32>(IQ4_NL, "iq4_nl", 18),  format_row<iq4_xs, 256>(IQ4_XS, "iq4_xs", 136),
      format_row<mxfp4, 32>(MXFP4, "mxfp4", 17),     format_row<q4_s, 32>(Q4_S, "q4_s", 20),
      format_row<q4_z, 32>(Q4_Z, "q4_z", 22),        format_row<q8_z, 32>(Q8_Z, "q8_z", 38),
  };
  return kFormats;
}

Shape shape_of_bytes(BlockFormat format, Shape elements) {
  const BlockTraits& block = traits_of(format);
  return with_last_axis_scaled(format, std::move(elements), block.elements, block.bytes, "elements");
}

Shape shape_of_elements(BlockFormat format, Shape bytes) {
  const BlockTraits& block = traits_of(format);
  return with_last_axis_scaled(format, std::move(bytes), block.bytes, block.elements, "bytes");
}

void decode_blocks(BlockFormat format, std::span<const std::byte> blocks, float* elements) {
  const BlockTraits& block = traits_of(format);
  for (int64_t start = 0; start < std::ssize(blocks); start += block.bytes, elements += block.elements)
    block.decode(reinterpret_cast<Bytes>(&blocks[start]), elements);
}

}  // namespace gradc
