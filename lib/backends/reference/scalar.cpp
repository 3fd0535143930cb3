#include "backends/reference/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace gradc::reference {
namespace {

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

}  // namespace

Number apply(Function function, DType operands, Number a, Number b, Number c) {
  const bool floats = is_float(operands);
  const auto x = std::bit_cast<double>(a);
  const auto y = std::bit_cast<double>(b);
  const auto i = std::bit_cast<int64_t>(a);
  const auto j = std::bit_cast<int64_t>(b);
  // Unsigned arithmetic wraps.
  const auto u = static_cast<uint64_t>(i);
  const auto v = static_cast<uint64_t>(j);
  const auto whole = [&](uint64_t bits) -> Number {
    if (operands == DType::Bool) return {.integer = static_cast<int64_t>(bits & 1U)};
    return {.integer = operands == DType::I32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits)};
  };
  const auto real = [](double value) { return Number{.real = value}; };
  const auto truth = [](bool holds) { return Number{.integer = holds ? 1 : 0}; };
  switch (function) {
    case Function::Neg: return floats ? real(-x) : whole(-u);
    case Function::Abs: return floats ? real(std::fabs(x)) : whole(i < 0 ? -u : u);
    case Function::Sign: return floats ? real(x > 0 ? 1 : (x < 0 ? -1 : 0)) : whole(std::clamp<int64_t>(i, -1, 1));
    case Function::Sqrt: return real(std::sqrt(x));
    case Function::Rsqrt: return real(1 / std::sqrt(x));
    case Function::Exp: return real(std::exp(x));
    case Function::Log: return real(std::log(x));
    case Function::Expm1: return real(std::expm1(x));
    case Function::Log1p: return real(std::log1p(x));
    case Function::Sin: return real(std::sin(x));
    case Function::Cos: return real(std::cos(x));
    case Function::Tanh: return real(std::tanh(x));
    case Function::Sigmoid: return real(1 / (1 + std::exp(-x)));
    case Function::Erf: return real(std::erf(x));
    case Function::Floor: return real(std::floor(x));
    case Function::Ceil: return real(std::ceil(x));
    case Function::Round: return real(std::nearbyint(x));
    case Function::Exponent: return real(std::isfinite(x) && x != 0 ? std::logb(x) : 0);
    case Function::Ldexp: return real(std::ldexp(x, static_cast<int>(std::fmin(std::fmax(y, -1e4), 1e4))));
    case Function::Not: return whole(~u);
    case Function::And: return whole(u & v);
    case Function::Or: return whole(u | v);
    case Function::Xor: return whole(u ^ v);
    case Function::Add: return floats ? real(x + y) : whole(u + v);
    case Function::Sub: return floats ? real(x - y) : whole(u - v);
    case Function::Mul: return floats ? real(x * y) : whole(u * v);
    case Function::Div: return floats ? real(x / y) : whole(j == 0 || j == -1 ? u * v : static_cast<uint64_t>(i / j));
    case Function::Rem: return floats ? real(std::fmod(x, y)) : whole(j == 0 || j == -1 ? 0 : i % j);
    case Function::Pow: return floats ? real(std::pow(x, y)) : whole(power(i, j));
    case Function::Max: return floats ? real(std::isnan(x) || x > y ? x : y) : whole(std::max(i, j));
    case Function::Min: return floats ? real(std::isnan(x) || x < y ? x : y) : whole(std::min(i, j));
    case Function::Eq: return truth(floats ? x == y : i == j);
    case Function::Ne: return truth(floats ? x != y : i != j);
    case Function::Lt: return truth(floats ? x < y : i < j);
    case Function::Le: return truth(floats ? x <= y : i <= j);
    case Function::Hash: return whole(mix(static_cast<uint32_t>(u) ^ mix(static_cast<uint32_t>(v) + 0x9e3779b9U)));
    case Function::Where: return i != 0 ? b : c;
  }
  __builtin_unreachable();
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
