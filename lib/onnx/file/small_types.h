// ONNX's element types of 8 bits or fewer that are no dtype. A value of one is held in a dtype that is exact for it.
// Only the importer knows what it was, and tells the ops that round to it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tensor/tensor.h"

namespace gradc::onnx {

struct SmallType {
  enum class Kind : uint8_t {
    Unsigned,
    Signed,
    // Floats, by what their special codes mean.
    Finite,        // Every code is a number.
    TopIsNan,      // The largest magnitude is NaN.
    OneZero,       // What would be -0 is NaN.
    WithInfinity,  // As in IEEE 754.
    PowerOfTwo,    // An exponent alone, whose largest is NaN.
  };

  int64_t code;  // In TensorProto.DataType.
  std::string_view name;
  int bits;
  DType dtype;
  Kind kind;
  int fraction_bits = 0;
  int exponent_bias = 0;

  double value_of(unsigned encoded) const;
  // Of its finite values.
  double lowest() const;
  double highest() const;
  int64_t bytes_for(int64_t count) const { return (count * bits + 7) / 8; }
};

std::span<const SmallType> all_small_types();
// Each gives null for any other type.
const SmallType* small_type(int64_t code);
const SmallType* small_type(std::string_view name);

// ONNX packs fields of up to 8 bits end to end, from the low bits of each byte.
inline unsigned field_at(const std::byte* bytes, int64_t index, int bits) {
  const int64_t first = index * bits;
  unsigned window = std::to_integer<unsigned>(bytes[first >> 3]);
  if ((first & 7) + bits > 8) window |= std::to_integer<unsigned>(bytes[(first >> 3) + 1]) << 8;
  return (window >> (first & 7)) & ((1U << bits) - 1);
}

Tensor unpacked(const SmallType& type, const Tensor& bytes, const Shape& shape);

}  // namespace gradc::onnx
