#include "graph/function.h"

#include <limits>

#include "support/error.h"

namespace gradc {

bool is_defined_on(Function function, DType dtype) {
  switch (traits_of(function).domain) {
    case Domain::Floats: return is_float(dtype);
    case Domain::Integers: return is_integer(dtype);
    case Domain::Numbers: return dtype != DType::Bool;
    case Domain::Bits: return !is_float(dtype);
    case Domain::Any: break;
  }
  return true;
}

Scalar identity_of(Function reduction, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (reduction == Function::Max)
    return is_float(dtype) ? Scalar::of_real(-kInfinity) : Scalar::of_integer(lowest_integer(dtype));
  if (reduction == Function::Min)
    return is_float(dtype) ? Scalar::of_real(kInfinity) : Scalar::of_integer(highest_integer(dtype));
  ensure(reduction == Function::Add || reduction == Function::Mul, "a reduction is by add, mul, max or min");
  return Scalar::of_integer(reduction == Function::Mul ? 1 : 0);
}

}  // namespace gradc
