#include "tensor/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

struct Traits {
  std::string_view name;
  std::string_view long_name;
  std::string_view c_name;
  int64_t size;
  int64_t lowest;
  int64_t highest;
};

constexpr std::array<Traits, 12> kTraits = {{
    {"f64", "float64", "double", 8, 0, 0},
    {"f32", "float32", "float", 4, 0, 0},
    {"f16", "float16", "half", 2, 0, 0},
    {"bf16", "bfloat16", "bfloat16", 2, 0, 0},
    {"i64", "int64", "long", 8, INT64_MIN, INT64_MAX},
    {"i32", "int32", "int", 4, INT32_MIN, INT32_MAX},
    {"i16", "int16", "short", 2, INT16_MIN, INT16_MAX},
    {"i8", "int8", "int8", 1, INT8_MIN, INT8_MAX},
    {"u32", "uint32", "uint32", 4, 0, UINT32_MAX},
    {"u16", "uint16", "uint16", 2, 0, UINT16_MAX},
    {"u8", "uint8", "uint8", 1, 0, UINT8_MAX},
    {"bool", "boolean", "bool", 1, 0, 1},
}};

const Traits& traits(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

template <class T>
T read(const std::byte* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
void write(T value, std::byte* target) {
  std::memcpy(target, &value, sizeof value);
}

}  // namespace

const std::vector<DType>& all_dtypes() {
  using enum DType;
  static const std::vector<DType> dtypes = {F64, F32, F16, BF16, I64, I32, I16, I8, U32, U16, U8, Bool};
  return dtypes;
}

std::string_view name_of(DType dtype) { return traits(dtype).name; }
int64_t size_of(DType dtype) { return traits(dtype).size; }
int64_t lowest_integer(DType dtype) { return traits(dtype).lowest; }
int64_t highest_integer(DType dtype) { return traits(dtype).highest; }

DType parse_dtype(std::string_view name) {
  std::string_view bare = name;
  for (const std::string_view prefix : {"torch.", "numpy.", "np."}) {
    if (bare.starts_with(prefix)) bare.remove_prefix(prefix.size());
  }
  std::vector<std::string_view> names;
  for (const DType dtype : all_dtypes()) {
    const Traits& row = traits(dtype);
    if (bare == row.name || bare == row.long_name || bare == row.c_name) return dtype;
    names.insert(names.end(), {row.name, row.long_name});
  }
  fail("unknown dtype {}{}", in_quotes(name), suggestion(name, names));
}

Scalar Scalar::of_real(double value) {
  if (std::isnan(value)) return {value, 0};
  if (value >= 0x1p63) return {value, INT64_MAX};
  if (value <= -0x1p63) return {value, INT64_MIN};
  return {value, static_cast<int64_t>(value)};
}

Scalar Scalar::cast_to(DType dtype) const {
  std::array<std::byte, 8> bytes{};
  store_scalar(dtype, *this, bytes.data());
  return load_scalar(dtype, bytes.data());
}

bool Scalar::operator==(const Scalar& other) const {
  return std::bit_cast<uint64_t>(real) == std::bit_cast<uint64_t>(other.real) && integer == other.integer;
}

Scalar load_scalar(DType dtype, const std::byte* source) {
  switch (dtype) {
    case DType::F64: return Scalar::of_real(read<double>(source));
    case DType::F32: return Scalar::of_real(read<float>(source));
    case DType::F16: return Scalar::of_real(f16_to_float(read<uint16_t>(source)));
    case DType::BF16: return Scalar::of_real(bf16_to_float(read<uint16_t>(source)));
    case DType::I64: return Scalar::of_integer(read<int64_t>(source));
    case DType::I32: return Scalar::of_integer(read<int32_t>(source));
    case DType::I16: return Scalar::of_integer(read<int16_t>(source));
    case DType::I8: return Scalar::of_integer(read<int8_t>(source));
    case DType::U32: return Scalar::of_integer(read<uint32_t>(source));
    case DType::U16: return Scalar::of_integer(read<uint16_t>(source));
    case DType::U8: return Scalar::of_integer(read<uint8_t>(source));
    case DType::Bool: return Scalar::of_integer(read<uint8_t>(source) != 0 ? 1 : 0);
  }
  return {};
}

void store_scalar(DType dtype, Scalar value, std::byte* target) {
  switch (dtype) {
    case DType::F64: return write(value.real, target);
    case DType::F32: return write(static_cast<float>(value.real), target);
    case DType::F16: return write(float_to_f16(static_cast<float>(value.real)), target);
    case DType::BF16: return write(float_to_bf16(static_cast<float>(value.real)), target);
    case DType::I64: return write(value.integer, target);
    case DType::I32:
    case DType::U32: return write(static_cast<uint32_t>(value.integer), target);
    case DType::I16:
    case DType::U16: return write(static_cast<uint16_t>(value.integer), target);
    case DType::I8:
    case DType::U8: return write(static_cast<uint8_t>(value.integer), target);
    case DType::Bool: return write(static_cast<uint8_t>(value.real != 0), target);
  }
}

float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

uint16_t float_to_f16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
  const float magnitude = std::fabs(value);
  uint32_t rest = 0;
  if (std::isnan(value)) {
    rest = 0x7e00U;
  } else if (magnitude >= 65520.0F) {
    rest = 0x7c00U;
  } else if (magnitude < 0x1p-14F) {
    rest = static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
    rest = (bits + 0xfffU + ((bits >> 13) & 1U)) >> 13;
  }
  return static_cast<uint16_t>(sign | rest);
}

uint16_t float_to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0U;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

}  // namespace gradc
