// Unary and binary ops.
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

Op scalar_op(Function function, Typing typing, std::string_view summary, std::string_view name = "") {
  return {std::string(name.empty() ? name_of(function) : name),
          arity(function) == 1 ? "x" : "a, b",
          {},
          typing,
          summary,
          [function](OpCall& call) {
            return apply(function, {call.args().begin(), call.args().end()});
          }};
}

Op rounding_op(Function function, std::string_view summary) {
  return {std::string(name_of(function)), "x", {}, Typing::Same, summary, [function](OpCall& call) {
            return is_float(call[0].dtype()) ? apply(function, {call[0]}) : call[0];
          }};
}

Value not_bool(Value x) {
  if (x.dtype() == DType::Bool) fail("it is not defined on bool: cast it first");
  return x;
}

// The gradients of x and of its bound, which is one of these two. Where they are in order, x has it all.
std::vector<Value> split_at_bound(Value gradient, Value upper, Value lower) {
  return {where(lower <= upper, gradient, 0), where(upper < lower, gradient, 0)};
}

Value build_clamp(OpCall& call) {
  if (!call.has("min") && !call.has("max")) fail("it needs 'min', 'max' or both");
  const Value x = not_bool(call[0]);
  const auto bound = [&](std::string_view name) {
    return call.has(name) ? fill(call.graph(), compute_type(x.dtype()), {}, call.scalar(name, x.dtype())) : Value();
  };
  return clamp(x, bound("min"), bound("max"));
}

// Whether a division that truncates, and leaves `rest`, has rounded up.
Value has_rounded_up(Value rest, Value divisor) {
  if (is_float(rest.dtype())) return rest * sign(divisor) < 0;
  return (apply(Function::Xor, {rest, widen(divisor)}) < 0) & ~equal(rest, 0);
}

Value floored_quotient(Value a, Value b) {
  if (!is_float(a.dtype())) {
    // Where the signs differ, a step towards zero makes the truncated quotient one too large, even if b divides a.
    const Value differ = equal(sign(a) + sign(b), 0);
    const Value quotient = where(differ, a + sign(b), widen(a)) / b;
    return quotient - convert(differ, quotient.dtype());
  }
  const Value rest = apply(Function::Rem, {a, b});
  const Value quotient = apply(Function::Round, {(a - rest) / b});
  return stop_gradient(where(equal(b, 0), a / b, quotient - convert(has_rounded_up(rest, b), quotient.dtype())));
}

// An integer has no value that could stand for the result, so the call fails.
template <Value (*kDivide)(Value, Value)>
Value build_floored(OpCall& call) {
  const Value divisor = not_bool(call[1]);
  const auto* fixed = divisor.node().as<prim::Fill>();
  if (is_float(divisor.dtype()) || (fixed != nullptr && fixed->value.integer != 0)) return kDivide(call[0], divisor);
  const Value is_zero = convert(equal(divisor, 0), DType::I32);
  const Value checked =
      make_node(prim::CheckIndex{1, "an integer is divided by zero"}, {is_zero}, DType::I32, is_zero.shape());
  return kDivide(call[0], divisor) + convert(checked, compute_type(divisor.dtype()));
}

}  // namespace

Value floored_remainder(Value a, Value b) {
  const Value rest = apply(Function::Rem, {a, b});
  return with_gradient(where(has_rounded_up(rest, b), rest + b, rest), {a, b}, [](const GradientRequest& request) {
    return std::vector{request.gradient, -request.gradient * floored_quotient(request.inputs[0], request.inputs[1])};
  });
}

Value to_bool(Value x) { return convert(x, DType::Bool); }

Value clamp(Value x, Value low, Value high) {
  // On a bound x keeps its whole gradient, where a plain maximum would give it half.
  if (low) {
    x = with_gradient(maximum(x, low), {x, low}, [](const GradientRequest& request) {
      return split_at_bound(request.gradient, request.inputs[0], request.inputs[1]);
    });
  }
  if (high) {
    x = with_gradient(minimum(x, high), {x, high}, [](const GradientRequest& request) {
      return split_at_bound(request.gradient, request.inputs[1], request.inputs[0]);
    });
  }
  return widen(x);
}

std::vector<Op> unary_ops() {
  using enum Function;
  using enum Typing;
  return {
      {"neg", "x", {}, Same, "-x", [](OpCall& call) { return -not_bool(call[0]); }},
      scalar_op(Abs, Same, "The absolute value."),
      scalar_op(Sign, Same, "-1, 0 or 1."),
      {"square",
       "x",
       {},
       Same,
       "x * x",
       [](OpCall& call) { return call[0].dtype() == DType::Bool ? convert(call[0], DType::I64) : square(call[0]); }},
      scalar_op(Sqrt, Promote, "The square root."),
      scalar_op(Rsqrt, Promote, "1 / sqrt(x)"),
      {"reciprocal", "x", {}, Promote, "1 / x", [](OpCall& call) { return 1 / call[0]; }},
      scalar_op(Exp, Promote, "e to the power x."),
      scalar_op(Log, Promote, "The natural logarithm."),
      scalar_op(Expm1, Promote, "exp(x) - 1, accurate near 0."),
      scalar_op(Log1p, Promote, "log(1 + x), accurate near 0."),
      scalar_op(Sin, Promote, "The sine, of radians."),
      scalar_op(Cos, Promote, "The cosine, of radians."),
      {"tan", "x", {}, Promote, "The tangent, of radians.", [](OpCall& call) { return tan(call[0]); }},
      scalar_op(Tanh, Promote, "The hyperbolic tangent."),
      scalar_op(Erf, Promote, "The error function."),
      {"lgamma", "x", {}, Promote, "log(abs(gamma(x)))", [](OpCall& call) { return lgamma(call[0]); }},
      rounding_op(Floor, "Rounds down."),
      rounding_op(Ceil, "Rounds up."),
      rounding_op(Round, "Rounds to the nearest integer, and halves to even."),
      {"not", "x", {}, Counts, "Whether x is zero.", [](OpCall& call) { return ~to_bool(call[0]); }},
      {"identity", "x", {}, Same, "x itself.", [](OpCall& call) { return call[0]; }},
      {"stop_gradient", "x", {}, Same, "x, with no gradient.", [](OpCall& call) { return stop_gradient(call[0]); }},
      {"cast",
       "x",
       {{"dtype", Text, "", true}},
       AsBuilt,
       "Converts, and always rounds. Floats truncate to integers.",
       [](OpCall& call) { return cast(call[0], parse_dtype(call.text("dtype"))); }},
      {"clamp",
       "x",
       {{"min", Number}, {"max", Number}},
       Same,
       "Limits x to [min, max]. On a bound, x keeps its gradient.",
       build_clamp},
  };
}

std::vector<Op> binary_ops() {
  using enum Function;
  using enum Typing;
  return {
      scalar_op(Add, Same, "a + b"),
      {"sub", "a, b", {}, Same, "a - b", [](OpCall& call) { return not_bool(call[0]) - call[1]; }},
      scalar_op(Mul, Same, "a * b"),
      scalar_op(Div, Promote, "a / b; integers give f32."),
      {"pow", "a, b", {}, Same, "a to the power b.", [](OpCall& call) { return pow(not_bool(call[0]), call[1]); }},
      {"floor_div",
       "a, b",
       {},
       Same,
       "a / b, rounded down. An integer b of 0 fails the call.",
       build_floored<floored_quotient>},
      {"mod", "a, b", {}, Same, "What floor_div leaves, which has the sign of b.", build_floored<floored_remainder>},
      {"atan2",
       "y, x",
       {},
       Promote,
       "The angle of the point (x, y), from -pi to pi.",
       [](OpCall& call) { return atan2(call[0], call[1]); }},
      scalar_op(Max, Same, "The larger; NaN if either is. A tie shares the gradient.", "maximum"),
      scalar_op(Min, Same, "The smaller; NaN if either is. A tie shares the gradient.", "minimum"),
      scalar_op(Eq, Compare, "a == b"),
      scalar_op(Ne, Compare, "a != b"),
      scalar_op(Lt, Compare, "a < b"),
      scalar_op(Le, Compare, "a <= b"),
      {"gt", "a, b", {}, Compare, "a > b", [](OpCall& call) { return call[0] > call[1]; }},
      {"ge", "a, b", {}, Compare, "a >= b", [](OpCall& call) { return call[0] >= call[1]; }},
      {"and",
       "a, b",
       {},
       Counts,
       "Whether both are nonzero.",
       [](OpCall& call) { return to_bool(call[0]) & to_bool(call[1]); }},
      {"or",
       "a, b",
       {},
       Counts,
       "Whether either is nonzero.",
       [](OpCall& call) { return to_bool(call[0]) | to_bool(call[1]); }},
      {"where",
       "condition:other, a, b",
       {},
       Same,
       "a where the condition is nonzero, and b elsewhere.",
       [](OpCall& call) { return where(to_bool(call[0]), call[1], call[2]); }},
  };
}

}  // namespace gradc
