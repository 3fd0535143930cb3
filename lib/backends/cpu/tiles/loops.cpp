#include "backends/cpu/tiles/loops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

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

template <Function kFunction, class T>
T on_reals(T a, [[maybe_unused]] T b) {
  using enum Function;
  if constexpr (kFunction == Neg) return -a;
  if constexpr (kFunction == Abs) return std::abs(a);
  if constexpr (kFunction == Sqrt) return std::sqrt(a);
  if constexpr (kFunction == Rsqrt) return 1 / std::sqrt(a);

  if constexpr (kFunction == Log) return std::log(a);
  if constexpr (kFunction == Expm1) return std::expm1(a);
  if constexpr (kFunction == Log1p) return std::log1p(a);
  if constexpr (kFunction == Sin) return std::sin(a);
  if constexpr (kFunction == Cos) return std::cos(a);
  if constexpr (kFunction == Tanh) return std::tanh(a);
  if constexpr (kFunction == Erf) return std::erf(a);
  if constexpr (kFunction == Floor) return std::floor(a);
  if constexpr (kFunction == Ceil) return std::ceil(a);
  if constexpr (kFunction == Round) return std::nearbyint(a);
  if constexpr (kFunction == Add) return a + b;

  if constexpr (kFunction == Mul) return a * b;

  if constexpr (kFunction == Rem) return std::fmod(a, b);
  if constexpr (kFunction == Pow) return std::pow(a, b);
}

template <Function kFunction, class T>
T on_integers(T a, T b) {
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
  if constexpr (kFunction == Div) {
    if (b == -1) return 0 - x;
    return b == 0 ? 0 : a / b;
  }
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
    return on_integers<kFunction>(a, b);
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

template <class T, Function... kFunctions>
Loop choose_among(Function function) {
  Loop loop = nullptr;
  ((loop = function == kFunctions ? apply<kFunctions, T> : loop), ...);
  ensure(loop != nullptr, "a function suits its operands' type");
  return loop;
}

// A bool counts as an i32.
template <class Choose>
Loop for_type(DType type, Choose choose) {
  switch (type) {
    case DType::F64: return choose(double{});
    case DType::F32: return choose(float{});
    case DType::I64: return choose(int64_t{});
    default: return choose(int32_t{});
  }
}

}  // namespace

Loop loop_applying(Function function, DType type, const Routines& routines) {
  using enum Function;
  if (function == Where) return select_wide;
  switch (type) {
    case DType::F64:
      if (const Loop loop = routines.row.loop_on_doubles(function)) return loop;
      return choose_among<double, Neg, Abs, Sign, Sqrt, Rsqrt, Log, Expm1, Log1p, Sin, Cos, Tanh, Erf, Floor, Ceil,
                          Round, Rem, Pow, Max, Min, Eq, Ne, Lt, Le>(function);
    case DType::I64:
      return choose_among<int64_t, Neg, Abs, Sign, Not, And, Or, Xor, Add, Sub, Mul, Div, Rem, Pow, Max, Min, Eq, Ne,
                          Lt, Le>(function);
    case DType::F32: return choose_among<float, Rem, Pow, Add, Mul, Max, Min>(function);
    default: return choose_among<int32_t, Neg, Abs, Sign, Div, Rem, Pow, Add, Mul, Max, Min>(function);
  }
}

Loop loop_converting(DType from, DType to) {
  if (from == DType::Bool) return for_type(to, []<class To>(To) -> Loop { return each<int32_t, To, zero_or_one<To>>; });
  return for_type(from, [to]<class From>(From) -> Loop {
    if (to == DType::Bool) return each<From, int32_t, is_nonzero<From>>;
    return for_type(to, []<class To>(To) { return kCast<From, To>; });
  });
}

Loop loop_reducing(Function function, DType type) {
  return for_type(type, [function]<class T>(T) -> Loop {
    switch (function) {
      case Function::Add: return reduce<Function::Add, T>;
      case Function::Mul: return reduce<Function::Mul, T>;
      case Function::Max: return reduce<Function::Max, T>;
      default: return reduce<Function::Min, T>;
    }
  });
}

Loop loop_repeating(DType type) { return size_in_tile(type) == 8 ? repeat<int64_t> : repeat<int32_t>; }

Loop loop_copying(DType type) { return size_in_tile(type) == 8 ? copy<8> : copy<4>; }

Loop loop_widening(DType stored, const Routines& routines) {
  switch (stored) {
    case DType::F16: return routines.copy.widen_f16;
    case DType::BF16: return routines.copy.widen_bf16;
    case DType::I16: return kCast<int16_t, int32_t>;
    case DType::I8: return kCast<int8_t, int32_t>;
    case DType::U32: return kCast<uint32_t, int64_t>;
    case DType::U16: return kCast<uint16_t, int32_t>;
    case DType::U8: return kCast<uint8_t, int32_t>;
    case DType::Bool: return each<uint8_t, int32_t, is_nonzero<uint8_t>>;
    default: return loop_copying(stored);
  }
}

Loop loop_narrowing(DType stored, const Routines& routines) {
  switch (stored) {
    case DType::F16: return routines.copy.narrow_f16;
    case DType::BF16: return routines.copy.narrow_bf16;
    case DType::I16:
    case DType::U16: return kCast<int32_t, uint16_t>;
    case DType::I8:
    case DType::U8: return kCast<int32_t, uint8_t>;
    case DType::U32: return kCast<int64_t, uint32_t>;
    case DType::Bool: return each<int32_t, uint8_t, zero_or_one<uint8_t>>;
    default: return loop_copying(stored);
  }
}

}  // namespace gradc::cpu
