#include "onnx/export/arithmetic.h"

#include <cfloat>
#include <cmath>
#include <numbers>

#include "support/error.h"

namespace gradc::onnx::exporting {
namespace {

Wire constant_like(Wire x, double number) { return x.writer->scalar(x.dtype, Scalar::of_real(number)); }

// Kahan's: the rounding of exp(x) cancels against that of its logarithm.
Wire exp_minus_one(Wire x) {
  const Wire grown = op("Exp", {x});
  const Wire rough = grown - 1;
  const Wire near_zero = where(equal(grown, 1), x, rough * (x / op("Log", {grown})));
  return where(op("Abs", {x}) < 1, near_zero, rough);
}

Wire log_of_one_plus(Wire x) {
  const Wire shifted = x + 1;
  const Wire rough = op("Log", {shifted});
  const Wire near_zero = where(equal(shifted, 1), x, rough * (x / (shifted - 1)));
  return where(op("Abs", {x}) < 1, near_zero, rough);
}

// ONNX Runtime has no Erf of doubles. This series has terms of one sign, and by 6 its sum has rounded to 1.
Wire erf_by_series(Wire x) {
  constexpr double kSaturated = 6;
  constexpr int64_t kTerms = 120;
  x = binary("Max", binary("Min", x, kSaturated), -kSaturated);
  const Wire square = x * x;
  const Wire total = loop(x.writer->integer(kTerms), {}, {x, x}, [&](Wire pass, const Wires& carried) {
    const Wire term = carried[1] * (square / (as_type(pass, x.dtype) + 1.5));
    return Pass{.next = {carried[0] + term, term}};
  })[0];
  return total * op("Exp", {op("Neg", {square})}) * (2 * std::numbers::inv_sqrtpi);
}

// A processor traps on a divisor of 0, and on the lowest integer over -1.
Wire integer_quotient(Wire a, Wire b, bool is_tame) {
  if (is_tame) return a / b;
  const Wire is_special = equal(b, 0) | equal(b, -1);
  return where(is_special, a * b, a / where(is_special, 1, b));
}

Wire integer_remainder(Wire a, Wire b, bool is_tame) {
  const Wire rest = a - integer_quotient(a, b, is_tame) * b;
  return is_tame ? rest : where(equal(b, 0), 0, rest);
}

// By squaring, so that it wraps. ONNX Runtime's Pow goes through doubles.
Wire integer_power(Wire base, Wire exponent) {
  const Wire zeros = base * exponent * 0;
  const Wires first = {zeros + 1, base, op("Abs", {exponent})};
  const Wire power = loop(base.writer->integer(8 * size_of(base.dtype)), {}, first, [](Wire, const Wires& carried) {
    const Wire factor = where(equal(carried[2] & 1, 0), 1, carried[1]);
    return Pass{.next = {carried[0] * factor, carried[1] * carried[1], carried[2] / 2}};
  })[0];
  return where((exponent < 0) & ~equal(op("Abs", {base}), 1), 0, power);
}

// BitShift takes no signed integers, and a division is exact once the low bits are gone.
Wire shifted_right(Wire x, int bits) {
  const double unit = std::ldexp(1, bits);
  return ((x & -unit) / unit) & (std::ldexp(1, 32 - bits) - 1);
}

Wire mixed(Wire x) {
  x = (x ^ shifted_right(x, 16)) * 0x7feb352d;
  x = (x ^ shifted_right(x, 15)) * static_cast<int32_t>(0x846ca68b);
  return x ^ shifted_right(x, 16);
}

// ONNX does not say what NaN becomes, or a float that is out of range.
Wire truncated(Wire x, DType dtype) {
  const double limit = -static_cast<double>(lowest_integer(dtype));
  const Wire is_large = x >= limit;
  const Wire safe = where(is_large | is_nan(x), 0, binary("Max", x, -limit));
  return where(is_large, x.writer->scalar(dtype, Scalar::of_integer(highest_integer(dtype))), as_type(safe, dtype));
}

}  // namespace

Wire function_of(Function function, const Wires& args, bool is_tame) {
  const Wire x = args[0];
  const bool is_real = is_float(x.dtype);
  switch (function) {
    case Function::Neg: return op("Neg", args);
    case Function::Abs: return op("Abs", args);
    case Function::Sign: return op("Sign", {is_real ? where(is_nan(x), 0, x) : x});
    case Function::Sqrt: return op("Sqrt", args);
    case Function::Rsqrt: return op("Reciprocal", {op("Sqrt", args)});
    case Function::Exp: return op("Exp", args);
    case Function::Log: return op("Log", args);
    case Function::Expm1: return exp_minus_one(x);
    case Function::Log1p: return log_of_one_plus(x);
    case Function::Sin: return op("Sin", args);
    case Function::Cos: return op("Cos", args);
    case Function::Tanh: return op("Tanh", args);
    case Function::Sigmoid: return op("Sigmoid", args);
    case Function::Erf: return x.dtype == DType::F64 ? erf_by_series(x) : op("Erf", args);
    case Function::Floor: return op("Floor", args);
    case Function::Ceil: return op("Ceil", args);
    case Function::Round: return op("Round", args);
    case Function::Exponent:
    case Function::Ldexp: fail_system("only the compiler makes {}, so it cannot be exported", name_of(function));
    case Function::Not: return ~x;
    case Function::And: return x & args[1];
    case Function::Or: return x | args[1];
    case Function::Xor: return x ^ args[1];
    case Function::Add: return x + args[1];
    case Function::Sub: return x - args[1];
    case Function::Mul: return x * args[1];
    case Function::Div: return is_real ? x / args[1] : integer_quotient(x, args[1], is_tame);
    case Function::Rem: return is_real ? op("Mod", args, {{"fmod", 1}}) : integer_remainder(x, args[1], is_tame);
    case Function::Pow: return is_real || is_tame ? op("Pow", args) : integer_power(x, args[1]);
    case Function::Max: return op("Max", args);
    case Function::Min: return op("Min", args);
    case Function::Eq: return equal(x, args[1]);
    case Function::Ne: return ~equal(x, args[1]);
    case Function::Lt: return x < args[1];
    case Function::Le: return x <= args[1];
    case Function::Hash: return mixed(x ^ mixed(args[1] + static_cast<int32_t>(0x9e3779b9)));
    case Function::Where: return where(x, args[1], args[2]);
  }
  __builtin_unreachable();
}

Wire converted(Wire x, DType dtype, bool rounds) {
  if (is_float(x.dtype) && is_integer(dtype)) x = truncated(x, compute_type(dtype));
  return widened(as_type(x, rounds ? dtype : held_type(dtype)));
}

Wire reduced(Function function, Wire x, const std::vector<int64_t>& axes, bool keeps_axes) {
  const auto by = [&](std::string_view name, Wire terms) {
    return op(name, {terms, x.writer->integers(axes)}, {{"keepdims", keeps_axes}});
  };
  if (function == Function::Add) return by("ReduceSum", x);
  if (function == Function::Mul && !is_float(x.dtype)) return by("ReduceProd", x);
  if (function == Function::Mul) {
    // A product that differs from what the logarithms give has left the range on its way.
    const Wire wide = as_type(x, DType::F64);
    const Wire plain = by("ReduceProd", wide);
    const Wire rough =
        by("ReduceProd", op("Sign", {wide})) * op("Exp", {by("ReduceSum", op("Log", {op("Abs", {wide})}))});
    return as_type(where(op("Abs", {plain / rough - 1}) < 1e-6, plain, rough), x.dtype);
  }
  const Wire extreme = by(function == Function::Max ? "ReduceMax" : "ReduceMin", x);
  if (!is_float(x.dtype)) return extreme;
  return extreme - by("ReduceSum", where(is_nan(x), x, 0));  // ONNX Runtime passes over most NaNs.
}

Wire running_totals(Function function, Wire x, int64_t axis) {
  constexpr int64_t kFirstWithProducts = 26;
  if (function == Function::Mul) x.writer->require_opset(kFirstWithProducts);
  return op(function == Function::Mul ? "CumProd" : "CumSum", {x, x.writer->integer(axis)});
}

Wire top_positions(Wire keys, Wire count, int64_t axis, bool largest) {
  if (is_float(keys.dtype)) {
    const Wire finite = binary("Min", keys, keys.dtype == DType::F64 ? DBL_MAX : FLT_MAX);
    keys = where(is_nan(keys), constant_like(keys, INFINITY), finite);
  }
  return keys.writer->add("TopK", {keys, count}, {{"axis", axis}, {"largest", largest}}, {keys.dtype, DType::I64})[1];
}

// ONNX has no assertion, but an index that is out of range is an error.
Wire zero_unless(Wire fails, const std::string& failure) {
  const Wire zeros = take(fails.writer->integers({0}), as_type(fails, DType::I64), 0);
  fails.writer->labels[zeros.id].text += ": " + failure;
  return zeros;
}

}  // namespace gradc::onnx::exporting
