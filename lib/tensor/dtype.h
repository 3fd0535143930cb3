// Element types, and the numbers that they hold.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace gradc {

enum class DType : uint8_t { F64, F32, F16, BF16, I64, I32, I16, I8, U32, U16, U8, Bool };

const std::vector<DType>& all_dtypes();
std::string_view name_of(DType dtype);
DType parse_dtype(std::string_view name);  // "f32" or "float32". Fails with a suggestion.
int64_t size_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype <= DType::BF16; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::Bool; }

// The type that arithmetic on `dtype` is done in: F64, F32, I64, I32 or Bool.
constexpr DType compute_type(DType dtype) {
  switch (dtype) {
    case DType::F16:
    case DType::BF16: return DType::F32;
    case DType::U32: return DType::I64;
    case DType::I16:
    case DType::I8:
    case DType::U16:
    case DType::U8: return DType::I32;
    default: return dtype;
  }
}
constexpr bool is_narrow(DType dtype) { return compute_type(dtype) != dtype; }

// The range of an integer or bool dtype.
int64_t lowest_integer(DType dtype);
int64_t highest_integer(DType dtype);

// A number of any dtype. Both forms are kept because a double cannot hold every i64.
struct Scalar {
  double real = 0;
  int64_t integer = 0;  // `real` truncated and saturated, and 0 for NaN.

  static Scalar of_real(double value);
  static Scalar of_integer(int64_t value) { return {static_cast<double>(value), value}; }
  // Floats round to nearest even, integers wrap, and bools test for nonzero.
  Scalar cast_to(DType dtype) const;
  bool operator==(const Scalar& other) const;  // By bits: NaN equals itself, and 0 is not -0.
};

Scalar load_scalar(DType dtype, const std::byte* source);
void store_scalar(DType dtype, Scalar value, std::byte* target);  // Converts as `cast_to` does.

inline float f16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t rest = (bits & 0x7fffU) << 13;
  if (rest >= 0x0f800000U) return std::bit_cast<float>(sign | 0x7f800000U | rest);
  return std::bit_cast<float>(sign | rest) * 0x1p112F;  // Moves the exponent's bias, for subnormals too.
}
float bf16_to_float(uint16_t bits);
uint16_t float_to_f16(float value);
uint16_t float_to_bf16(float value);

}  // namespace gradc
