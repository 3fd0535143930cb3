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
  Neg,
  Abs,
  Sign,  // -1, 0 or 1; 0 for NaN.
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
  Round,     // Halves go to even.
  Exponent,  // floor(log2 |x|), and 0 for a zero, an infinity or NaN.
  Ldexp,     // a * 2^b, where b is a whole number of any size.
  Not,
  And,
  Or,
  Xor,
  Add,
  Sub,
  Mul,
  Div,  // Integers truncate, and x / 0 is 0.
  Rem,  // Has the sign of the dividend, as fmod. For integers x % 0 is 0.
  Pow,  // For integers a negative exponent gives 0, unless the base is 1 or -1.
  Max,  // NaN if either is NaN.
  Min,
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

// The dtypes that a function is defined on.
enum class Domain : uint8_t {
  Floats,
  Integers,
  Numbers,
  Bits,  // Logical on bools, and bitwise on integers.
  Any,
};

struct FunctionTraits {
  enum Kind : uint8_t {
    Smooth,
    Piecewise,   // It picks or rounds, and so has kinks or steps.
    Comparison,  // Its result is a bool.
  };
  enum Cost : uint8_t { Cheap, Costly };  // What costs many instructions is better stored than computed twice.

  std::string_view name;
  int arity;
  Domain domain;
  Kind kind;
  Cost cost;
  int ulps;  // How many units in the last place a device's float result may be off. 0 where nothing is rounded.
};

constexpr FunctionTraits traits_of(Function function) {
  using enum Domain;
  using enum FunctionTraits::Kind;
  using enum FunctionTraits::Cost;
  switch (function) {
    case Function::Neg: return {"neg", 1, Numbers, Smooth, Cheap, 0};
    case Function::Abs: return {"abs", 1, Numbers, Piecewise, Cheap, 0};
    case Function::Sign: return {"sign", 1, Numbers, Piecewise, Cheap, 0};
    case Function::Sqrt: return {"sqrt", 1, Floats, Smooth, Cheap, 4};
    case Function::Rsqrt: return {"rsqrt", 1, Floats, Smooth, Cheap, 4};
    case Function::Exp: return {"exp", 1, Floats, Smooth, Costly, 16};
    case Function::Log: return {"log", 1, Floats, Smooth, Costly, 16};
    case Function::Expm1: return {"expm1", 1, Floats, Smooth, Costly, 16};
    case Function::Log1p: return {"log1p", 1, Floats, Smooth, Costly, 16};
    case Function::Sin: return {"sin", 1, Floats, Smooth, Costly, 16};
    case Function::Cos: return {"cos", 1, Floats, Smooth, Costly, 16};
    case Function::Tanh: return {"tanh", 1, Floats, Smooth, Costly, 16};
    case Function::Sigmoid: return {"sigmoid", 1, Floats, Smooth, Costly, 16};
    case Function::Erf: return {"erf", 1, Floats, Smooth, Costly, 16};
    case Function::Floor: return {"floor", 1, Floats, Piecewise, Cheap, 0};
    case Function::Ceil: return {"ceil", 1, Floats, Piecewise, Cheap, 0};
    case Function::Round: return {"round", 1, Floats, Piecewise, Cheap, 0};
    case Function::Exponent: return {"exponent", 1, Floats, Piecewise, Cheap, 0};
    case Function::Ldexp: return {"ldexp", 2, Floats, Smooth, Cheap, 1};
    case Function::Not: return {"not", 1, Bits, Piecewise, Cheap, 0};
    case Function::And: return {"and", 2, Bits, Piecewise, Cheap, 0};
    case Function::Or: return {"or", 2, Bits, Piecewise, Cheap, 0};
    case Function::Xor: return {"xor", 2, Bits, Piecewise, Cheap, 0};
    case Function::Add: return {"add", 2, Numbers, Smooth, Cheap, 1};
    case Function::Sub: return {"sub", 2, Numbers, Smooth, Cheap, 1};
    case Function::Mul: return {"mul", 2, Numbers, Smooth, Cheap, 1};
    case Function::Div: return {"div", 2, Numbers, Smooth, Cheap, 4};
    case Function::Rem: return {"rem", 2, Numbers, Smooth, Costly, 1};
    case Function::Pow: return {"pow", 2, Numbers, Smooth, Costly, 16};
    case Function::Max: return {"max", 2, Numbers, Piecewise, Cheap, 0};
    case Function::Min: return {"min", 2, Numbers, Piecewise, Cheap, 0};
    case Function::Eq: return {"eq", 2, Numbers, Comparison, Cheap, 0};
    case Function::Ne: return {"ne", 2, Numbers, Comparison, Cheap, 0};
    case Function::Lt: return {"lt", 2, Numbers, Comparison, Cheap, 0};
    case Function::Le: return {"le", 2, Numbers, Comparison, Cheap, 0};
    case Function::Hash: return {"hash", 2, Integers, Piecewise, Costly, 0};
    case Function::Where: return {"where", 3, Any, Smooth, Cheap, 0};
  }
  __builtin_unreachable();
}

constexpr std::string_view name_of(Function function) { return traits_of(function).name; }
constexpr int arity(Function function) { return traits_of(function).arity; }
constexpr bool is_comparison(Function function) { return traits_of(function).kind == FunctionTraits::Comparison; }
constexpr bool is_piecewise(Function function) { return traits_of(function).kind == FunctionTraits::Piecewise; }
constexpr bool is_costly(Function function) { return traits_of(function).cost == FunctionTraits::Costly; }

bool is_defined_on(Function function, DType dtype);

// What a reduction by Add, Mul, Max or Min gives for no elements.
Scalar identity_of(Function reduction, DType dtype);

}  // namespace gradc
