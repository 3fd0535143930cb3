// The scalar functions that graphs and kernels are made of. Every back end gives them exactly this meaning.
//
// Operands and result share one compute type, except where noted. Integers wrap. Floats follow IEEE 754 and C's
// <math.h> at zeros, infinities and NaN, and are accurate to a few units in the last place over their whole range.
// A back end never contracts or reorders them: the same operands give the same bits in every kernel, because a value
// that two kernels both compute may be compared with itself (argmax, the gradient of max).
#pragma once

#include <cstdint>
#include <string_view>

#include "tensor/dtype.h"

namespace gradc {

enum class Function : uint8_t {
  // Numbers.
  Neg,
  Abs,
  Sign,  // -1, 0 or 1; 0 for NaN.
  // Floats.
  Sqrt,
  Rsqrt,
  Exp,
  Log,
  Expm1,
  Log1p,
  Sin,
  Cos,
  Tanh,
  Sigmoid,
  Erf,
  Floor,
  Ceil,
  Round,  // Halves go to even.
  // Logical on bools, bitwise on integers.
  Not,
  And,
  Or,
  Xor,
  // Numbers.
  Add,
  Sub,
  Mul,
  Div,  // Integers truncate, and x / 0 is 0.
  Rem,  // Has the sign of the dividend, as fmod. For integers x % 0 is 0.
  Pow,  // For integers a negative exponent gives 0, unless the base is 1 or -1.
  Max,  // NaN if either is NaN.
  Min,
  // Numbers to bool.
  Eq,
  Ne,
  Lt,
  Le,
  // On i32, as unsigned: mix(a ^ mix(b + 0x9e3779b9)), where mix(x) does
  // x ^= x >> 16, x *= 0x7feb352d, x ^= x >> 15, x *= 0x846ca68b, x ^= x >> 16.
  Hash,
  // (bool, a, b), for a and b of any one compute type.
  Where,
};

std::string_view name_of(Function function);

constexpr int arity(Function function) {
  if (function <= Function::Not) return 1;
  return function == Function::Where ? 3 : 2;
}

constexpr bool is_comparison(Function function) { return function >= Function::Eq && function <= Function::Le; }

// Whether it costs many instructions, and so is better stored than computed twice.
constexpr bool is_costly(Function function) {
  return (function >= Function::Exp && function <= Function::Erf) || function == Function::Pow ||
         function == Function::Rem || function == Function::Hash;
}

// What a reduction by Add, Mul, Max or Min gives for no elements.
Scalar identity_of(Function reduction, DType dtype);

}  // namespace gradc
