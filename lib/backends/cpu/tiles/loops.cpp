#include "backends/cpu/tiles/loops.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "backends/cpu/dispatch.h"
#include "backends/cpu/memory.h"
#include "support/error.h"

namespace gradc::cpu {
namespace {

int32_t as_bool(bool value) { return value ? -1 : 0; }

template <class T>
T integer_power(T base, T exponent) {
  if (exponent < 0) {
    if (base == -1) return exponent % 2 == 0 ? 1 : -1;
    return base == 1 ? 1 : 0;
  }
  std::make_unsigned_t<T> result = 1;
  for (std::make_unsigned_t<T> factor = base; exponent != 0; exponent /= 2, factor *= factor) {
    if (exponent % 2 != 0) result *= factor;
  }
  return static_cast<T>(result);
}

// Void for a function that is left out, which then fails to compile in `apply`. The same goes for integers.
template <Function kFunction, class T>
auto on_reals(T a, [[maybe_unused]] T b) {
  using enum Function;
  if constexpr (kFunction == Neg) return -a;
  if constexpr (kFunction == Abs) return std::abs(a);
  if constexpr (kFunction == Sqrt) return std::sqrt(a);
  if constexpr (kFunction == Rsqrt) return 1 / std::sqrt(a);
  if constexpr (kFunction == Exp) return std::exp(a);
  if constexpr (kFunction == Log) return std::log(a);
  if constexpr (kFunction == Expm1) return std::expm1(a);
  if constexpr (kFunction == Log1p) return std::log1p(a);
  if constexpr (kFunction == Sin) return std::sin(a);
  if constexpr (kFunction == Cos) return std::cos(a);
  if constexpr (kFunction == Tanh) return std::tanh(a);
  if constexpr (kFunction == Sigmoid) return std::exp(std::min<T>(a, 0)) / (1 + std::exp(-std::abs(a)));
  if constexpr (kFunction == Erf) return std::erf(a);
  if constexpr (kFunction == Floor) return std::floor(a);
  if constexpr (kFunction == Ceil) return std::ceil(a);
  if constexpr (kFunction == Round) return std::nearbyint(a);
  if constexpr (kFunction == Add) return a + b;
  if constexpr (kFunction == Sub) return a - b;
  if constexpr (kFunction == Mul) return a * b;
  if constexpr (kFunction == Div) return a / b;
  if constexpr (kFunction == Rem) return std::fmod(a, b);
  if constexpr (kFunction == Pow) return std::pow(a, b);
}

template <Function kFunction, class T>
auto on_integers(T a, T b) {
  using enum Function;
  [[maybe_unused]] const std::make_unsigned_t<T> x = a;  // Unsigned arithmetic wraps.
  [[maybe_unused]] const std::make_unsigned_t<T> y = b;
  if constexpr (kFunction == Neg) return 0 - x;
  if constexpr (kFunction == Abs) return a < 0 ? 0 - x : x;
  if constexpr (kFunction == Not) return ~x;
  if constexpr (kFunction == And) return x & y;
  if constexpr (kFunction == Or) return x | y;
  if constexpr (kFunction == Xor) return x ^ y;
  if constexpr (kFunction == Add) return x + y;
  if constexpr (kFunction == Sub) return x - y;
  if constexpr (kFunction == Mul) return x * y;
  if constexpr (kFunction == Rem) return b == 0 || b == -1 ? 0 : a % b;
  if constexpr (kFunction == Pow) return integer_power(a, b);
  if constexpr (kFunction == Div) return b == -1 ? static_cast<T>(0 - x) : b == 0 ? 0 : a / b;
}

template <Function kFunction, class T>
auto evaluate(T a, T b) {
  using enum Function;
  if constexpr (kFunction == Eq) {
    return as_bool(a == b);
  } else if constexpr (kFunction == Ne) {
    return as_bool(a != b);
  } else if constexpr (kFunction == Lt) {
    return as_bool(a < b);
  } else if constexpr (kFunction == Le) {
    return as_bool(a <= b);
  } else if constexpr (kFunction == Sign) {
    return static_cast<T>((a > 0) - (a < 0));
  } else if constexpr (kFunction == Max) {
    return b > a || std::isnan(b) ? b : a;
  } else if constexpr (kFunction == Min) {
    return b < a || std::isnan(b) ? b : a;
  } else if constexpr (std::is_floating_point_v<T>) {
    return on_reals<kFunction>(a, b);
  } else {
    return static_cast<T>(on_integers<kFunction>(a, b));
  }
}

template <Function kFunction, class T>
void apply(LoopArguments loop) {
  const T* a = as<T>(loop.a);
  const T* b = arity(kFunction) == 1 ? a : as<T>(loop.b);
  auto* result = as<decltype(evaluate<kFunction>(*a, *b))>(loop.result);
#pragma omp simd simdlen(8)
  for (int64_t i = 0; i < loop.count; ++i) result[i] = evaluate<kFunction>(a[i], b[i]);
}

void select_wide(LoopArguments loop) {
#pragma omp simd simdlen(8)
  for (int64_t i = 0; i < loop.count; ++i) {
    const int64_t mask = as<int32_t>(loop.a)[i];
    as<int64_t>(loop.result)[i] = (as<int64_t>(loop.b)[i] & mask) | (as<int64_t>(loop.c)[i] & ~mask);
  }
}

template <Function kFunction, class T>
void reduce(LoopArguments loop) {
  constexpr int64_t kPartials = 8;
  const T* a = as<T>(loop.a);
  const int64_t partials = std::min(kPartials, loop.count);
  std::array<T, kPartials> partial{};
  std::copy_n(a, partials, partial.begin());
  int64_t i = partials;
  for (; i + kPartials <= loop.count; i += kPartials) {
#pragma GCC unroll 8
    for (int64_t j = 0; j < kPartials; ++j) partial[j] = evaluate<kFunction>(partial[j], a[i + j]);
  }
  T result = partial[0];
  for (int64_t j = 1; j < partials; ++j) result = evaluate<kFunction>(result, partial[j]);
  for (; i < loop.count; ++i) result = evaluate<kFunction>(result, a[i]);
  *as<T>(loop.result) = result;
}

template <class From, class To, To (*kConvert)(From)>
void each(LoopArguments loop) {
#pragma omp simd simdlen(8)
  for (int64_t i = 0; i < loop.count; ++i) as<To>(loop.result)[i] = kConvert(as<From>(loop.a)[i]);
}

template <class From, class To>
To cast(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    constexpr auto kLowest = static_cast<From>(std::numeric_limits<To>::lowest());
    if (std::isnan(value)) return 0;
    if (value <= kLowest) return std::numeric_limits<To>::lowest();
    if (value >= -kLowest) return std::numeric_limits<To>::max();
  }
  return static_cast<To>(value);
}

template <class From, class To>
constexpr Loop kCast = each<From, To, cast<From, To>>;

template <class From>
int32_t is_nonzero(From value) {
  return as_bool(value != 0);
}

template <class To>
To zero_or_one(int32_t mask) {
  return static_cast<To>(mask & 1);
}

// For normal doubles. The C library's calls would take longer than a short row's product.
constexpr int kDoubleBias = 1023;
constexpr int kDoubleFractionBits = 52;
double power_of_two(int32_t power) {
  return std::bit_cast<double>(int64_t{power + kDoubleBias} << kDoubleFractionBits);
}
int32_t exponent_of(double x) {
  return static_cast<int32_t>(std::bit_cast<int64_t>(std::abs(x)) >> kDoubleFractionBits) - kDoubleBias;
}

template <class T>
void repeat(LoopArguments loop) {
  const T value = *as<T>(loop.a);
#pragma omp simd simdlen(8)
  for (int64_t i = 0; i < loop.count; ++i) as<T>(loop.result)[i] = value;
}

template <int64_t kSize>
void copy(LoopArguments loop) {
  std::memcpy(loop.result, loop.a, loop.count * kSize);
}

template <Function kFunction, class T>
Loop choose_loop() {
  constexpr Domain kDomain = traits_of(kFunction).domain;
  constexpr bool kSuits =
      std::is_integral_v<T> ? kDomain != Domain::Floats : kDomain != Domain::Integers && kDomain != Domain::Bits;
  using enum Function;
  constexpr bool kIsAlwaysInVectors = kFunction == Hash || kFunction == Exponent || kFunction == Ldexp;
  if constexpr (kSuits && kFunction != Where && !kIsAlwaysInVectors) return apply<kFunction, T>;
  return nullptr;
}

}  // namespace

Loop loop_applying(Function function, DType type, const Routines& routines) {
  if (function == Function::Where) {
    const Loop loop = routines.loop_on_longs(function);
    return loop != nullptr ? loop : select_wide;
  }
  if (const Loop loop = type == DType::F64 ? routines.loop_on_doubles(function) : nullptr) return loop;
  if (const Loop loop = type == DType::I64 ? routines.loop_on_longs(function) : nullptr) return loop;
  if (function == Function::Pow && type == DType::F32 && routines.float_power != nullptr) return routines.float_power;
  const Loop loop = for_compute_type(type, [function]<class T>(T) {
    return for_function<Loop>(function, []<Function kFunction>() { return choose_loop<kFunction, T>(); });
  });
  ensure(loop != nullptr, "a function suits its operands' type");
  return loop;
}

Loop loop_converting(DType from, DType to) {
  if (from == DType::Bool)
    return for_compute_type(to, []<class To>(To) -> Loop { return each<int32_t, To, zero_or_one<To>>; });
  return for_compute_type(from, [to]<class From>(From) -> Loop {
    if (to == DType::Bool) return each<From, int32_t, is_nonzero<From>>;
    return for_compute_type(to, []<class To>(To) { return kCast<From, To>; });
  });
}

Loop loop_reducing(Function function, DType type) {
  return for_compute_type(type, [function]<class T>(T) -> Loop {
    using enum Function;
    if (function == Add) return reduce<Add, T>;
    if (function == Mul) return reduce<Mul, T>;
    if (function == Max) return reduce<Max, T>;
    ensure(function == Min, "a reduction is by Add, Mul, Max or Min");
    return reduce<Min, T>;
  });
}

void multiply_scaled(LoopArguments loop) {
  for (int64_t i = 0; i < loop.count; ++i) {
    const ScaledFloat a = as<ScaledFloat>(loop.a)[i];
    const ScaledFloat b = as<ScaledFloat>(loop.b)[i];
    const double product = static_cast<double>(a.mantissa) * b.mantissa;
    const int32_t power = std::isnormal(product) ? exponent_of(product) : 0;
    as<ScaledFloat>(loop.result)[i] = {static_cast<float>(product * power_of_two(-power)),
                                       a.exponent + b.exponent + power};
  }
}

void round_scaled(LoopArguments loop) {
  constexpr int32_t kPastRange = 512;
  for (int64_t i = 0; i < loop.count; ++i) {
    const auto [mantissa, exponent] = as<ScaledFloat>(loop.a)[i];
    as<float>(loop.result)[i] =
        static_cast<float>(mantissa * power_of_two(std::clamp(exponent, -kPastRange, kPastRange)));
  }
}

Loop loop_repeating(DType type) { return size_in_tile(type) == 8 ? repeat<int64_t> : repeat<int32_t>; }

Loop loop_widening(DType stored, const Routines& routines) {
  switch (stored) {
    case DType::F16: return routines.copy.widen_f16;
    case DType::BF16: return routines.copy.widen_bf16;
    case DType::I16: return kCast<int16_t, int32_t>;
    case DType::I8: return routines.bytes.widen_i8;
    case DType::U32: return kCast<uint32_t, int64_t>;
    case DType::U16: return kCast<uint16_t, int32_t>;
    case DType::U8: return routines.bytes.widen_u8;
    case DType::Bool: return routines.copy.widen_bools;
    case DType::F64:
    case DType::F32:
    case DType::I64:
    case DType::I32: break;
  }
  return size_of(stored) == 8 ? copy<8> : copy<4>;
}

Loop loop_narrowing(DType stored, const Routines& routines) {
  switch (stored) {
    case DType::F16: return routines.copy.narrow_f16;
    case DType::BF16: return routines.copy.narrow_bf16;
    case DType::I16:
    case DType::U16: return kCast<int32_t, uint16_t>;
    case DType::I8:
    case DType::U8: return routines.bytes.narrow;
    case DType::U32: return kCast<int64_t, uint32_t>;
    case DType::Bool: return routines.copy.narrow_bools;
    case DType::F64:
    case DType::F32:
    case DType::I64:
    case DType::I32: break;
  }
  return size_of(stored) == 8 ? copy<8> : copy<4>;
}

}  // namespace gradc::cpu
