// ONNX's elementwise operators.
#include <cmath>
#include <numbers>

#include "onnx/operators/support.h"

namespace gradc::onnx {
namespace {

template <class Slope>
Value with_slope(Value y, Value x, Slope slope) {
  return with_gradient(y, {x},
                       [=](const GradientRequest& request) { return std::vector{request.gradient * slope(x)}; });
}

// A rational guess within 5e-3, then Newton steps on sin(y) - t cos(y), each of which cubes the error.
Value atan(Value x) {
  const Value is_steep = abs(x) > 1;
  const Value t = where(is_steep, 1 / x, x);
  Value y = t / (1 + 0.28 * square(t));
  for (int step = x.dtype() == DType::F64 ? 2 : 1; step > 0; --step) {
    const Value sine = sin(y);
    const Value cosine = cos(y);
    y = y - (sine - t * cosine) / (cosine + t * sine);
  }
  return with_slope(where(is_steep, sign(x) * (std::numbers::pi / 2) - y, y), x,
                    [](Value at) { return 1 / (1 + square(at)); });
}

Value one_less_square(Value x) { return (1 - x) * (1 + x); }

Value asin(Value x) {
  return with_slope(atan(x / sqrt(one_less_square(x))), x, [](Value at) { return rsqrt(one_less_square(at)); });
}

Value acos(Value x) {
  return with_slope(2 * atan(sqrt((1 - x) / (1 + x))), x, [](Value at) { return -rsqrt(one_less_square(at)); });
}

// exp(|x|) / 2 as a product, so that it overflows no sooner than the result does.
Value cosh(Value x) {
  const Value root = exp(0.5 * abs(x));
  return 0.5 * root * root + 0.5 / root / root;
}

Value sinh(Value x) { return with_slope(tanh(x) * cosh(x), x, cosh); }

// Past this, x^2 + 1 is x^2 in any dtype, and squaring could overflow.
constexpr double kHuge = 1e9;

Value asinh(Value x) {
  const Value size = abs(x);
  const Value near = log1p(size + square(x) / (1 + sqrt(1 + square(x))));
  return with_slope(sign(x) * where(size < kHuge, near, log(size) + std::numbers::ln2), x,
                    [](Value at) { return rsqrt(1 + square(at)); });
}

Value acosh(Value x) {
  const Value near = log1p((x - 1) + sqrt(x - 1) * sqrt(x + 1));
  return with_slope(where(x < kHuge, near, log(x) + std::numbers::ln2), x,
                    [](Value at) { return rsqrt(-one_less_square(at)); });
}

Value build_pow(OpCall& call) {
  const Value base = widen(call[0]);
  const Value exponent = call[1];
  const Value direct = pow(base, convert(exponent, base.dtype()));
  if (is_float(base.dtype()) || !is_float(exponent.dtype())) return direct;
  // A float power of integers may fall just short of a whole result, which would then truncate wrongly.
  const Value real = pow(convert(base, compute_type(exponent.dtype())), exponent);
  return where(equal(floor(exponent), exponent), direct, cast(real, base.dtype()));
}

Value build_mod(OpCall& call) {
  const Value divisor = call[1];
  const Value rest = apply(Function::Rem, {call[0], divisor});
  if (call.flag("fmod")) return rest;
  return where(((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0)), rest + divisor, rest);
}

Value integers_only(Value x) {
  if (!is_integer(x.dtype())) fail("it needs integers, not {}", name_of(x.dtype()));
  return x;
}

Value build_shift(OpCall& call) {
  const Value x = integers_only(call[0]);
  const bool is_left = call.choice("direction") == "LEFT";
  const int64_t sign_bits = !is_left && lowest_integer(x.dtype()) < 0 ? 1 : 0;
  const Value leaves_bits = (call[1] >= 0) & (call[1] < static_cast<double>(8 * size_of(x.dtype()) - sign_bits));
  const Value factor = pow(2, where(leaves_bits, call[1], 0));
  if (is_left) return where(leaves_bits, x * factor, 0);
  // Division truncates, so a negative number is shifted as its complement.
  const Value shifted = where(leaves_bits, where(x < 0, ~x, x) / factor, 0);
  return where(x < 0, ~shifted, shifted);
}

double largest_finite(DType dtype) {
  if (dtype == DType::F16) return f16_to_float(0x7bff);
  if (dtype == DType::BF16) return bf16_to_float(0x7f7f);
  return dtype == DType::F32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

// A bound that is left out is the dtype's own, so no infinity gets through. As in PyTorch, x has no gradient on a
// bound.
Value build_clip(OpCall& call) {
  const Value x = call[0];
  const auto bound = [&](std::string_view name, double side) {
    const Value given = scalar_setting(call, name, x.dtype());
    return given || !is_float(x.dtype()) ? given : number_like(x, side * largest_finite(x.dtype()));
  };
  const Value low = bound("min", -1);
  const Value high = bound("max", 1);
  if (!is_float(x.dtype())) return clamp(x, low, high);
  const Value inside = with_gradient(x, {x}, [=](const GradientRequest& request) {
    return std::vector{where((x > low) & (x < high), request.gradient, 0)};
  });
  return clamp(inside, low, high);
}

Value gated(OpCall& call, Value gate) {
  require_shape(call[1], "b", gate.shape());
  return gate * call[1];
}

Value swish(OpCall& call) { return call[0] * sigmoid(call.number("alpha") * call[0]); }

// Integers are shrunk as floats, and truncated.
Value build_shrink(OpCall& call) {
  const Value x = is_float(call[0].dtype()) ? call[0] : convert(call[0], DType::F32);
  const double bias = call.number("bias");
  const double limit = call.number("lambd");
  const bool stays_whole = !is_float(call[0].dtype()) && std::trunc(bias) == bias;
  const Value from = stays_whole ? call[0] : x;
  return convert(where(x < -limit, from + bias, where(x > limit, from - bias, 0)), compute_type(call[0].dtype()));
}

template <Function kFunction>
Value build_bitwise(OpCall& call) {
  integers_only(call[0]);
  return apply(kFunction, {call.args().begin(), call.args().end()});
}

template <Function kFunction>
Value build_fold(OpCall& call) {
  Value result = call[0];
  for (size_t i = 1; i < call.args().size(); ++i) result = apply(kFunction, {result, call[i]});
  return result;
}

Value build_is_inf(OpCall& call) {
  const auto is = [&](std::string_view wanted, double infinity) {
    return call.flag(wanted) ? equal(call[0], infinity) : fill(call.graph(), DType::Bool, call[0].shape(), {});
  };
  return is("detect_positive", kInfinity) | is("detect_negative", -kInfinity);
}

Results build_dropout(OpCall& call) {
  if (integer_setting(call, "training_mode") != 0 && real_settings(call, "ratio") != std::vector{0.0}) {
    fail("training_mode with a ratio above 0 is not supported: the native 'dropout' follows --training");
  }
  return {call[0], fill(call.graph(), DType::Bool, call[0].shape(), Scalar::of_integer(1))};
}

template <Value (*kFunction)(Value)>
Value build_unary(OpCall& call) {
  return kFunction(widen(call[0]));
}

}  // namespace

std::vector<Op> elementwise_rows() {
  using enum Function;
  Op branch =
      row("If", "condition:other, branches...:other", {}, AsBuilt, [](OpCall& call) { return Results(call.args()); });
  branch.branches = true;
  return {
      branch,
      row("Identity", "x", {}, Same, [](OpCall& call) { return call[0]; }),
      row("CastLike", "x, like:other", {}, AsBuilt, [](OpCall& call) { return cast(call[0], call[1].dtype()); }),
      row("Dropout", "x, ratio?:other, training_mode?:other",
          {{"ratio", Number, "0.5"}, {"training_mode", Integer, "0"}}, Float, build_dropout),

      row("Sign", "x", {}, Same,
          [](OpCall& call) { return where(is_nan(call[0]), stop_gradient(call[0]), sign(call[0])); }),
      row("Tan", "x", {}, Float, [](OpCall& call) { return sin(call[0]) / cos(call[0]); }),
      row("Asin", "x", {}, Float, build_unary<asin>),
      row("Acos", "x", {}, Float, build_unary<acos>),
      row("Atan", "x", {}, Float, build_unary<atan>),
      row("Sinh", "x", {}, Float, build_unary<sinh>),
      row("Cosh", "x", {}, Float, build_unary<cosh>),
      row("Asinh", "x", {}, Float, build_unary<asinh>),
      row("Acosh", "x", {}, Float, build_unary<acosh>),
      row("Atanh", "x", {}, Float, [](OpCall& call) { return 0.5 * (log1p(call[0]) - log1p(-call[0])); }),
      row("IsNaN", "x", {}, Float, [](OpCall& call) { return is_nan(call[0]); }),
      row("IsInf", "x", {{"detect_negative", Flag, "1"}, {"detect_positive", Flag, "1"}}, Float, build_is_inf),

      row("Celu", "x", {{"alpha", Number, "1"}}, Float,
          [](OpCall& call) {
            const Value is_positive = call[0] > 0;
            const double alpha = call.number("alpha");
            return where(is_positive, call[0], alpha * expm1(where(is_positive, 0, call[0]) / alpha));
          }),
      row("Selu", "x", {{"alpha", Number, "1.6732631921768188"}, {"gamma", Number, "1.0507010221481323"}}, Float,
          [](OpCall& call) { return call.number("gamma") * elu(call[0], call.number("alpha")); }),
      row("HardSigmoid", "x", {{"alpha", Number, "0.2"}, {"beta", Number, "0.5"}}, Float,
          [](OpCall& call) { return hard_sigmoid(call[0], call.number("alpha"), call.number("beta")); }),
      row("HardSwish", "x", {}, Float, [](OpCall& call) { return call[0] * hard_sigmoid(call[0], 1.0 / 6, 0.5); }),
      row("Mish", "x", {}, Float, [](OpCall& call) { return call[0] * tanh(softplus(call[0])); }),
      row("Swish", "x", {{"alpha", Number, "1"}}, Float, swish),
      row("SwiGLU", "a, b", {{"alpha", Number, "1"}}, Float, [](OpCall& call) { return gated(call, swish(call)); }),
      row("GeGLU", "a, b", {one_of("approximate", R"("none")", {"none", "tanh"})}, Float,
          [](OpCall& call) { return gated(call, gelu(call[0], call.choice("approximate") == "tanh")); }),
      row("Softsign", "x", {}, Float, [](OpCall& call) { return call[0] / (1 + abs(call[0])); }),
      row("ThresholdedRelu", "x", {{"alpha", Number, "1"}}, Float,
          [](OpCall& call) { return where(call[0] > call.number("alpha"), call[0], 0); }),
      row("Shrink", "x", {{"bias", Number, "0"}, {"lambd", Number, "0.5"}}, Same, build_shrink),
      row("PRelu", "x, slope", {}, Same,
          [](OpCall& call) { return where(call[0] > 0, call[0], call[0] * broadcast(call[1], call[0].shape())); }),
      row("Clip", "x, min?, max?", {{"min", Number}, {"max", Number}}, Same, build_clip),

      row("Div", "a, b", {}, Same, build_fold<Div>),
      row("Pow", "a, b:other", {}, Same, build_pow),
      row("Mod", "a, b", {{"fmod", Flag, "0"}}, Same, build_mod),
      row("Sum", "x...", {}, Same, build_fold<Add>),
      row("Max", "x...", {}, Same, build_fold<Max>),
      row("Min", "x...", {}, Same, build_fold<Min>),
      row("Mean", "x...", {}, Float,
          [](OpCall& call) { return build_fold<Add>(call) / static_cast<double>(call.args().size()); }),
      row("BitwiseNot", "x", {}, Same, build_bitwise<Not>),
      row("BitwiseAnd", "a, b", {}, Same, build_bitwise<And>),
      row("BitwiseOr", "a, b", {}, Same, build_bitwise<Or>),
      row("BitwiseXor", "a, b", {}, Same, build_bitwise<Xor>),
      row("BitShift", "a, b", {one_of("direction", "", {"LEFT", "RIGHT"})}, Same, build_shift),
  };
}

}  // namespace gradc::onnx
