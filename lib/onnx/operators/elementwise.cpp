// ONNX's elementwise operators.
#include <cmath>
#include <numbers>

#include "onnx/operators/families.h"
#include "onnx/operators/small_rounding.h"

namespace gradc::onnx {
namespace {

Value atan(Value x) {
  return with_slope(atan2(x, number_like(x, 1)), x, [](Value at) { return 1 / (1 + square(at)); });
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
  return call.flag("fmod") ? apply(Function::Rem, {call[0], call[1]}) : floored_remainder(call[0], call[1]);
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

template <Value (*kFunction)(Value)>
Value build_unary(OpCall& call) {
  return kFunction(widen(call[0]));
}

// As in PyTorch, a gradient passes through a cast to floats.
Value build_small_cast(OpCall& call) {
  const SmallType& type = *small_type(call.choice("type"));
  if (!is_float(type.dtype)) return cast_to_small_integer(call[0], type);
  const Value y = round_to_small_float(call[0], type, call.flag("saturate"), call.choice("round_mode"));
  if (!is_float(call[0].dtype())) return y;
  return with_gradient(y, {call[0]}, [](const GradientRequest& request) {
    return std::vector{convert(request.gradient, compute_type(request.inputs[0].dtype()))};
  });
}

void translate_cast(Translation& t) {
  const bool is_small = small_type(t.integer("to")) != nullptr;
  t.name_dtype("to");
  t.rename("to", is_small ? "type" : "dtype");
  if (is_small) return;
  t.drop({"saturate", "round_mode"});
  t.become_target();
}

void translate_cast_like(Translation& t) {
  const SmallType* small = t.input(1).small_type;
  if (small == nullptr) return t.drop({"saturate", "round_mode"});
  t.node.args.erase(t.node.args.begin() + 1);
  t.set("type", small->name);
  t.become("onnx.Cast");
}

void translate_erf(Translation& t) {
  if (t.input(0).dtype && !t.input(0).is_float()) t.refuse("integer input to Erf");
  t.become_target();
}

void translate_div(Translation& t) {
  if (t.input(0).is_float()) t.become_target();
}

void translate_pow(Translation& t) {
  const ValueInfo& exponent = t.input(1);
  if (t.input(0).dtype && t.input(0).dtype == exponent.dtype) return t.become_target();
  if (!t.input(0).is_float() || !exponent.value || exponent.rank != 0) return;
  t.node.args[1] = number(exponent.value->at(0).real);
  t.become_target();
}

void translate_pair(Translation& t) {
  if (t.node.args.size() == 2) t.become_target();
}

void infer_identity(const Translation& t, ValueInfo& y) {
  same_shape(t, y);
  y.value = t.input(0).value;
}

// Exporters leave scales as little sums, such as Cast(Sqrt(0.125)), so these also work out a float scalar's value.
void fold(ValueInfo& y, double value) {
  if (y.is_float() && y.small_type == nullptr) y.value = Tensor::filled(*y.dtype, {}, Scalar::of_real(value));
}

Inference folding(double (*function)(double)) {
  return [=](const Translation& t, ValueInfo& y) {
    same_shape(t, y);
    if (const std::optional<double> x = t.input(0).scalar()) fold(y, function(*x));
  };
}

Inference folding(double (*function)(double, double)) {
  return [=](const Translation& t, ValueInfo& y) {
    broadcast_shape(t, y);
    const std::optional<double> a = t.input(0).scalar();
    const std::optional<double> b = t.input(1).scalar();
    if (a && b) fold(y, function(*a, *b));
  };
}

}  // namespace

std::vector<Operator> elementwise_rows() {
  using enum Function;
  Operator branch =
      row("If", "condition:other, branches...:other", {}, AsBuilt, [](OpCall& call) { return Results(call.args()); });
  branch.op->branches = true;
  const Inference converted = folding([](double x) { return x; });
  return {
      branch.gives_dtype_of(1).moves_small_types(),
      row("Identity", "x", {}, Same, [](OpCall& call) { return call[0]; }).moves_small_types().infers(infer_identity),
      row("Cast", "x:other",
          {one_of("type", "", small_type_names()),
           {"saturate", Flag, "1"},
           one_of("round_mode", R"("up")", {"up", "down", "nearest"})},
          AsBuilt, build_small_cast)
          .imports_as("cast", translate_cast)
          .since(6)
          .reads_small_types()
          .gives_dtype_in("to")
          .infers(converted),
      row("CastLike", "x, like:other", {}, AsBuilt, [](OpCall& call) { return cast(call[0], call[1].dtype()); })
          .translated_by(translate_cast_like)
          .reads_small_types()
          .gives_dtype_of(1)
          .infers([converted](const Translation& t, ValueInfo& y) {
            y.small_type = t.input(1).small_type;
            converted(t, y);
          }),

      row("Abs").imports_as("abs"),
      row("Neg").imports_as("neg").infers(same_shape),
      row("Floor").imports_as("floor"),
      row("Ceil").imports_as("ceil"),
      row("Round").imports_as("round"),
      row("Sqrt").imports_as("sqrt").infers(folding([](double x) { return std::sqrt(x); })),
      row("Reciprocal").imports_as("reciprocal").infers(folding([](double x) { return 1 / x; })),
      row("Exp").imports_as("exp"),
      row("Expm1").imports_as("expm1"),
      row("Log").imports_as("log"),
      row("Log1p").imports_as("log1p"),
      row("Erf").imports_as("erf", translate_erf).infers(same_shape),
      row("Sin").imports_as("sin").infers(same_shape),
      row("Cos").imports_as("cos").infers(same_shape),
      row("Tanh").imports_as("tanh").infers(same_shape),
      row("Sign", "x", {}, Same,
          [](OpCall& call) { return where(is_nan(call[0]), stop_gradient(call[0]), sign(call[0])); }),
      row("Tan", "x", {}, Float, build_unary<tan>),
      row("Asin", "x", {}, Float, build_unary<asin>),
      row("Acos", "x", {}, Float, build_unary<acos>),
      row("Atan", "x", {}, Float, build_unary<atan>),
      row("Sinh", "x", {}, Float, build_unary<sinh>),
      row("Cosh", "x", {}, Float, build_unary<cosh>),
      row("Asinh", "x", {}, Float, build_unary<asinh>),
      row("Acosh", "x", {}, Float, build_unary<acosh>),
      row("Atanh", "x", {}, Float, [](OpCall& call) { return 0.5 * (log1p(call[0]) - log1p(-call[0])); }),
      row("IsNaN", "x", {}, Float, [](OpCall& call) { return is_nan(call[0]); })
          .reads_small_types()
          .gives(DType::Bool)
          .infers(same_shape),
      row("IsInf", "x", {{"detect_negative", Flag, "1"}, {"detect_positive", Flag, "1"}}, Float, build_is_inf)
          .reads_small_types()
          .gives(DType::Bool),

      row("Add").imports_as("add").infers(broadcast_shape),
      row("Sub").imports_as("sub").infers(broadcast_shape),
      row("Mul").imports_as("mul").infers(folding([](double a, double b) { return a * b; })),
      row("Div", "a, b", {}, Same, build_fold<Div>)
          .imports_as("div", translate_div)
          .infers(folding([](double a, double b) { return a / b; })),
      row("Pow", "a, b:other", {}, Same, build_pow)
          .imports_as("pow", translate_pow)
          .constants_from(1)
          .infers(broadcast_shape),
      row("Mod", "a, b", {{"fmod", Flag, "0"}}, Same, build_mod),
      row("Sum", "x...", {}, Same, build_fold<Add>).imports_as("add", translate_pair),
      row("Max", "x...", {}, Same, build_fold<Max>).imports_as("maximum", translate_pair),
      row("Min", "x...", {}, Same, build_fold<Min>).imports_as("minimum", translate_pair),
      row("Mean", "x...", {}, Float,
          [](OpCall& call) { return build_fold<Add>(call) / static_cast<double>(call.args().size()); }),

      row("Equal").imports_as("eq").infers(broadcast_shape),
      row("Less").imports_as("lt").infers(broadcast_shape),
      row("LessOrEqual").imports_as("le").infers(broadcast_shape),
      row("Greater").imports_as("gt").infers(broadcast_shape),
      row("GreaterOrEqual").imports_as("ge").infers(broadcast_shape),
      row("Where").imports_as("where").infers(broadcast_shape),
      row("And").imports_as("and").infers(broadcast_shape),
      row("Or").imports_as("or").infers(broadcast_shape),
      row("Xor").imports_as("ne"),
      row("Not").imports_as("not").infers(same_shape),
      row("BitwiseNot", "x", {}, Same, build_bitwise<Not>),
      row("BitwiseAnd", "a, b", {}, Same, build_bitwise<And>),
      row("BitwiseOr", "a, b", {}, Same, build_bitwise<Or>),
      row("BitwiseXor", "a, b", {}, Same, build_bitwise<Xor>),
      row("BitShift", "a, b", {one_of("direction", "", {"LEFT", "RIGHT"})}, Same, build_shift),
  };
}

}  // namespace gradc::onnx
