// From a Function or a DType that is known at run time to the instance of a template for it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "graph/function.h"

namespace gradc::cpu {

constexpr int kFunctions = static_cast<int>(Function::Where) + 1;
template <int kIndex>
concept HasTraits = requires {
  typename std::integral_constant<int, arity(Function{kIndex})>;
};
static_assert(HasTraits<kFunctions - 1> && !HasTraits<kFunctions>, "Where must be the last Function");

// Returns `choose<function>()`. It is compiled for every Function, so none can be forgotten.
template <class Result, class Choose>
Result for_function(Function function, Choose choose) {
  Result result{};
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    ((function == Function{kIndex} ? void(result = choose.template operator()<Function{kIndex}>()) : void()), ...);
  }
  (std::make_integer_sequence<int, kFunctions>());
  return result;
}

// Returns `choose` of a zero of the type that arithmetic on `dtype` is done in. A bool counts as an i32.
template <class Choose>
auto for_compute_type(DType dtype, Choose choose) {
  using enum DType;
  switch (dtype) {
    case F64: return choose(double{});
    case F32:
    case F16:
    case BF16: return choose(float{});
    case I64:
    case U32: return choose(int64_t{});
    case I32:
    case I16:
    case I8:
    case U16:
    case U8:
    case Bool: break;
  }
  return choose(int32_t{});
}

}  // namespace gradc::cpu
