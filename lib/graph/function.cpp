#include "graph/function.h"

#include <array>
#include <limits>

namespace gradc {

std::string_view name_of(Function function) {
  constexpr std::array<std::string_view, static_cast<size_t>(Function::Where) + 1> kNames = {
      "neg",     "abs", "sign",  "sqrt", "rsqrt", "exp", "log", "expm1", "log1p", "sin",  "cos",  "tanh",
      "sigmoid", "erf", "floor", "ceil", "round", "not", "and", "or",    "xor",   "add",  "sub",  "mul",
      "div",     "rem", "pow",   "max",  "min",   "eq",  "ne",  "lt",    "le",    "hash", "where"};
  return kNames[static_cast<size_t>(function)];
}

Scalar identity_of(Function reduction, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (reduction) {
    case Function::Max:
      return is_float(dtype) ? Scalar::of_real(-kInfinity) : Scalar::of_integer(lowest_integer(dtype));
    case Function::Min:
      return is_float(dtype) ? Scalar::of_real(kInfinity) : Scalar::of_integer(highest_integer(dtype));
    case Function::Mul: return Scalar::of_integer(1);
    default: return Scalar::of_integer(0);
  }
}

}  // namespace gradc
