// Every step here is exact: a comparison, a choice, or a product with a power of two. So all devices give the same
// bits, which a logarithm or a division would not.
#include "onnx/operators/small_rounding.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "onnx/operators/composites.h"

namespace gradc::onnx {
namespace {

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

struct Binade {
  Value start;
  Value inverse;  // Of the start.
};

// The largest power of two that is no more than `size`, but at least 2^lowest. It is found up to 2^highest.
Binade binade_of(Value size, int lowest, int highest) {
  constexpr int kLongestJump = 64;  // So that the factor is an f32.
  Binade found{number_like(size, std::ldexp(1.0, lowest)), number_like(size, std::ldexp(1.0, -lowest))};
  for (int left = highest - lowest; left > 0;) {
    const int jump = std::min((left + 1) / 2, kLongestJump);
    const double factor = std::ldexp(1.0, jump);
    const Value reaches = size >= found.start * factor;
    found = {where(reaches, found.start * factor, found.start),
             where(reaches, found.inverse * (1 / factor), found.inverse)};
    left -= jump;
  }
  return found;
}

Value to_power_of_two(Value x, const SmallType& type, bool saturates, std::string_view mode) {
  // The least is subnormal in f32, and a device may flush it. So nothing is computed from it.
  const double least = type.lowest();
  const Value start = binade_of(x, 1 - type.exponent_bias, type.exponent_bias).start;
  const auto rounded = [&](const Operand& below, const Operand& middle, const Operand& above) {
    if (mode == "nearest") return where(x >= middle, above, below);
    return mode == "up" ? where(x > below, above, below) : where(x >= above, above, below);
  };
  const Value y = where(x < 2 * least, rounded(number_like(x, least), 1.5 * least, 2 * least),
                        rounded(start, 1.5 * start, 2 * start));
  if (!saturates) return where((x > 0) & (x >= least) & (x <= type.highest()), y, kNotANumber);
  return where(is_nan(x), x, where(x > type.highest(), type.highest(), y));
}

Value to_nearest_float(Value x, const SmallType& type, bool saturates) {
  using enum SmallType::Kind;
  const double highest = type.highest();
  const Binade binade = binade_of(abs(x), 1 - type.exponent_bias, std::ilogb(highest));
  const double steps = std::ldexp(1.0, type.fraction_bits);
  const Value y = apply(Function::Round, {x * (binade.inverse * steps)}) * (binade.start * (1 / steps));
  Value beyond = number_like(x, kNotANumber);
  if (saturates || type.kind == Finite) {
    beyond = sign(x) * highest;
  } else if (type.kind == WithInfinity) {
    beyond = sign(x) * kInfinity;
  }
  const Value limited = where(abs(y) > highest, beyond, y);
  if (type.kind == Finite) return where(is_nan(x), 0, limited);
  return type.kind == OneZero ? where(equal(limited, 0), 0, limited) : limited;
}

}  // namespace

std::vector<std::string_view> small_type_names() {
  std::vector<std::string_view> names;
  for (const SmallType& type : all_small_types()) names.push_back(type.name);
  return names;
}

Value round_to_small_float(Value x, const SmallType& type, bool saturates, std::string_view mode) {
  const Value real = is_float(x.dtype()) ? widen(x) : convert(x, DType::F32);
  const Value y = type.kind == SmallType::Kind::PowerOfTwo ? to_power_of_two(real, type, saturates, mode)
                                                           : to_nearest_float(real, type, saturates);
  return cast(y, type.dtype);
}

Value cast_to_small_integer(Value x, const SmallType& type) {
  if (is_float(x.dtype())) {
    const Value size = abs(x);
    const Value whole = sign(x) * where(size - floor(size) < 0.5, floor(size), floor(size) + 1);
    return cast(where((whole >= type.lowest()) & (whole <= type.highest()), whole, 0), type.dtype);
  }
  const Value from_lowest = cast(x, DType::I32) - type.lowest();
  return cast((from_lowest & (type.highest() - type.lowest())) + type.lowest(), type.dtype);
}

}  // namespace gradc::onnx
