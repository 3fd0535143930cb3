#include "onnx/file/small_types.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/threads.h"

namespace gradc::onnx {
namespace {

using SmallKind = SmallType::Kind;

constexpr std::array<SmallType, 12> kSmallTypes = {{
    {17, "float8e4m3fn", 8, DType::F16, SmallKind::TopIsNan, 3, 7},
    {18, "float8e4m3fnuz", 8, DType::F16, SmallKind::OneZero, 3, 8},
    {19, "float8e5m2", 8, DType::F16, SmallKind::WithInfinity, 2, 15},
    {20, "float8e5m2fnuz", 8, DType::F16, SmallKind::OneZero, 2, 16},
    {21, "uint4", 4, DType::U8, SmallKind::Unsigned},
    {22, "int4", 4, DType::I8, SmallKind::Signed},
    {23, "float4e2m1", 4, DType::F16, SmallKind::Finite, 1, 1},
    {24, "float8e8m0", 8, DType::F32, SmallKind::PowerOfTwo, 0, 127},
    {25, "uint2", 2, DType::U8, SmallKind::Unsigned},
    {26, "int2", 2, DType::I8, SmallKind::Signed},
    {27, "float6e2m3", 6, DType::F16, SmallKind::Finite, 3, 1},
    {28, "float6e3m2", 6, DType::F16, SmallKind::Finite, 2, 3},
}};

template <class Field, class Key>
const SmallType* find_small_type(Field field, Key key) {
  const auto* found = std::ranges::find(kSmallTypes, key, field);
  return found == kSmallTypes.end() ? nullptr : found;
}

std::vector<double> finite_values(const SmallType& type) {
  std::vector<double> values;
  for (unsigned encoded = 0; encoded < 1U << type.bits; ++encoded) {
    if (const double value = type.value_of(encoded); std::isfinite(value)) values.push_back(value);
  }
  return values;
}

}  // namespace

double SmallType::value_of(unsigned encoded) const {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const int sign_bit = 1 << (bits - 1);
  const int whole = static_cast<int>(encoded);
  if (kind == Kind::Unsigned) return whole;
  if (kind == Kind::Signed) return (whole ^ sign_bit) - sign_bit;
  if (kind == Kind::PowerOfTwo) return whole == 2 * sign_bit - 1 ? kNan : std::ldexp(1.0, whole - exponent_bias);

  const double sign = whole >= sign_bit ? -1 : 1;
  const int magnitude = whole % sign_bit;
  const int one = 1 << fraction_bits;
  if ((kind == Kind::TopIsNan && magnitude == sign_bit - 1) || (kind == Kind::OneZero && whole == sign_bit))
    return kNan;
  if (kind == Kind::WithInfinity && magnitude >= sign_bit - one)
    return magnitude % one == 0 ? sign * std::numeric_limits<double>::infinity() : kNan;
  const int significand = magnitude < one ? magnitude : one + magnitude % one;
  return sign * std::ldexp(significand, std::max(magnitude / one, 1) - exponent_bias - fraction_bits);
}

double SmallType::lowest() const { return std::ranges::min(finite_values(*this)); }
double SmallType::highest() const { return std::ranges::max(finite_values(*this)); }

std::span<const SmallType> all_small_types() { return kSmallTypes; }
const SmallType* small_type(int64_t code) { return find_small_type(&SmallType::code, code); }
const SmallType* small_type(std::string_view name) { return find_small_type(&SmallType::name, name); }

Tensor unpacked(const SmallType& type, const Tensor& bytes, const Shape& shape) {
  Tensor table(type.dtype, {int64_t{1} << type.bits});
  for (int64_t i = 0; i < table.size(); ++i) table.set(i, Scalar::of_real(type.value_of(static_cast<unsigned>(i))));
  Tensor values(type.dtype, shape);
  const int64_t width = size_of(type.dtype);
  const std::byte* entries = table.bytes().data();
  const std::byte* packed = bytes.bytes().data();
  std::byte* elements = values.mutable_bytes().data();
  for_ranges(values.size(), 1, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i)
      std::memcpy(elements + i * width, entries + field_at(packed, i, type.bits) * width, width);
  });
  return values;
}

}  // namespace gradc::onnx
