#include "backends/reference/scalar.h"

#include <algorithm>
#include <cmath>

namespace gradc::reference {
namespace {

double on_reals(Function function, double a, double b) {
  switch (function) {
    case Function::Neg: return -a;
    case Function::Abs: return std::fabs(a);
    case Function::Sign: return a > 0 ? 1 : (a < 0 ? -1 : 0);
    case Function::Sqrt: return std::sqrt(a);
    case Function::Rsqrt: return 1 / std::sqrt(a);
    case Function::Exp: return std::exp(a);
    case Function::Log: return std::log(a);
    case Function::Expm1: return std::expm1(a);
    case Function::Log1p: return std::log1p(a);
    case Function::Sin: return std::sin(a);
    case Function::Cos: return std::cos(a);
    case Function::Tanh: return std::tanh(a);
    case Function::Sigmoid: return 1 / (1 + std::exp(-a));
    case Function::Erf: return std::erf(a);
    case Function::Floor: return std::floor(a);
    case Function::Ceil: return std::ceil(a);
    case Function::Round: return std::nearbyint(a);
    case Function::Add: return a + b;
    case Function::Sub: return a - b;
    case Function::Mul: return a * b;
    case Function::Div: return a / b;
    case Function::Rem: return std::fmod(a, b);
    case Function::Pow: return std::pow(a, b);
    case Function::Max: return std::isnan(a) || a > b ? a : b;
    case Function::Min: return std::isnan(a) || a < b ? a : b;
    default: return NAN;
  }
}

uint32_t mix(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x7feb352dU;
  x = (x ^ (x >> 15)) * 0x846ca68bU;
  return x ^ (x >> 16);
}

uint64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto factor = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if ((bits & 1U) != 0) result *= factor;
  }
  return result;
}

// In unsigned arithmetic, which wraps.
uint64_t on_integers(Function function, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (function) {
    case Function::Neg: return -x;
    case Function::Abs: return a < 0 ? -x : x;
    case Function::Sign: return std::clamp<int64_t>(a, -1, 1);
    case Function::Not: return ~x;
    case Function::And: return x & y;
    case Function::Or: return x | y;
    case Function::Xor: return x ^ y;
    case Function::Add: return x + y;
    case Function::Sub: return x - y;
    case Function::Mul: return x * y;
    case Function::Div: return b == 0 || b == -1 ? x * y : static_cast<uint64_t>(a / b);
    case Function::Rem: return b == 0 || b == -1 ? 0 : a % b;
    case Function::Pow: return power(a, b);
    case Function::Max: return std::max(a, b);
    case Function::Min: return std::min(a, b);
    case Function::Hash: return mix(static_cast<uint32_t>(x) ^ mix(static_cast<uint32_t>(y) + 0x9e3779b9U));
    default: return 0;
  }
}

template <class T>
bool compare(Function function, T a, T b) {
  if (function == Function::Eq) return a == b;
  if (function == Function::Ne) return a != b;
  return function == Function::Lt ? a < b : a <= b;
}

}  // namespace

Number apply(Function function, DType operands, Number a, Number b, Number c) {
  if (function == Function::Where) return a.integer != 0 ? b : c;
  if (is_comparison(function)) {
    const bool holds = is_float(operands) ? compare(function, a.real, b.real) : compare(function, a.integer, b.integer);
    return {.integer = holds ? 1 : 0};
  }
  if (is_float(operands)) return {.real = on_reals(function, a.real, b.real)};
  const uint64_t result = on_integers(function, a.integer, b.integer);
  if (operands == DType::Bool) return {.integer = static_cast<int64_t>(result & 1U)};
  return {.integer = operands == DType::I32 ? static_cast<int32_t>(result) : static_cast<int64_t>(result)};
}

[[gnu::flatten]] void apply_each(Function function, DType operands, const Number* a, const Number* b, const Number* c,
                                 Number* results, int64_t count) {
  for (int64_t i = 0; i < count; ++i) results[i] = apply(function, operands, a[i], b[i], c[i]);
}

[[gnu::flatten]] void apply_onto(Function function, DType operands, Number* totals, int64_t step, const Number* terms,
                                 int64_t count) {
  for (int64_t i = 0; i < count; ++i) totals[i * step] = apply(function, operands, totals[i * step], terms[i]);
}

Number convert(Number x, DType from, DType to, bool rounds) {
  Scalar value = is_float(from) ? Scalar::of_real(x.real) : Scalar::of_integer(x.integer);
  if (is_float(from) && compute_type(to) == DType::I32) {
    value.integer = std::clamp<int64_t>(value.integer, INT32_MIN, INT32_MAX);
  }
  return number_of(is_float(to) && !rounds ? value : value.cast_to(to), to);
}

}  // namespace gradc::reference
