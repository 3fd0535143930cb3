// Expressions that a driver is tempted to fold, against the C library.
#include <fmt/format.h>

#include "backends/reference/scalar.h"
#include "backends/vulkan/rig.h"
#include "special_values.h"

namespace gradc::vulkan::test {
namespace {

// A value of a body, with what it should be for each element.
struct Term {
  ValueId id;
  DType dtype;
  std::string text;
  std::vector<Scalar> want;
};

// One map kernel over fragile values, which stores many terms.
class Sweep {
 public:
  explicit Sweep(DType dtype) : inputs_(fragile_values(dtype)), count_(std::ssize(inputs_)) {
    tensors_.emplace_back(dtype, Shape{count_});
    for (int64_t i = 0; i < count_; ++i) tensors_[0].set(i, inputs_[i]);
    x = {body_.load(contiguous(0, dtype, {count_})), dtype, "x", inputs_};
  }

  Term constant(DType type, Scalar value) {
    return {body_.add({inst::Constant{value}, type}), type, fmt::format("{}({})", name_of(type), value.real),
            std::vector(count_, value)};
  }

  Term applied(Function function, const Term& a, const Term& b) {
    const DType type = is_comparison(function) ? DType::Bool : a.dtype;
    Term term{
        body_.add({inst::Apply{function}, type, arity(function) == 2 ? std::vector{a.id, b.id} : std::vector{a.id}}),
        type,
        fmt::format("{}({}, {})", name_of(function), a.text, b.text),
        {}};
    for (int64_t i = 0; i < count_; ++i) {
      term.want.push_back(scalar_of(reference::apply(function, a.dtype, reference::number_of(a.want[i], a.dtype),
                                                     reference::number_of(b.want[i], b.dtype)),
                                    type));
    }
    return term;
  }

  Term selected(const Term& condition, const Term& a, const Term& b) {
    Term term{body_.add({inst::Apply{Function::Where}, a.dtype, {condition.id, a.id, b.id}}),
              a.dtype,
              fmt::format("where({}, {}, {})", condition.text, a.text, b.text),
              {}};
    for (int64_t i = 0; i < count_; ++i) term.want.push_back((condition.want[i].integer != 0 ? a : b).want[i]);
    return term;
  }

  Term converted(const Term& a, DType type) {
    if (type == a.dtype) return a;
    Term term{body_.add({inst::Convert{}, type, {a.id}}), type, fmt::format("{}({})", name_of(type), a.text), {}};
    for (const Scalar value : a.want)
      term.want.push_back(
          scalar_of(reference::convert(reference::number_of(value, a.dtype), a.dtype, type, true), type));
    return term;
  }

  // To a dtype by way of its compute type, in which it stays.
  Term cast(const Term& a, DType dtype) {
    Term term = converted(a, compute_type(dtype));
    if (!is_narrow(dtype)) return term;
    term.id = body_.add({inst::Narrow{dtype}, term.dtype, {term.id}});
    term.text = fmt::format("{}({})", name_of(dtype), term.text);
    for (Scalar& value : term.want) value = value.cast_to(dtype);
    return term;
  }

  void expect(const Term& term) {
    body_.stores.push_back({contiguous(static_cast<int>(tensors_.size()), term.dtype, {count_}), term.id});
    tensors_.emplace_back(term.dtype, Shape{count_});
    stored_.push_back(term);
  }

  void check(Rig& rig, Function function, double tolerance) {
    rig.run({{MapKernel{{count_}, body_}}}, tensors_);
    for (size_t n = 0; n < stored_.size(); ++n) {
      const Term& term = stored_[n];
      std::string wrong;
      for (int64_t i = 0; i < count_; ++i) {
        const Scalar got = tensors_[n + 1].at(i);
        if (agrees(function, term.dtype, got, term.want[i], tolerance)) continue;
        wrong += fmt::format(" {} gave {}, not {};", inputs_[i].real, got.real, term.want[i].real);
      }
      CHECK_MESSAGE(wrong.empty(), fmt::format("{} of {} x:{}", term.text, name_of(x.dtype), wrong));
    }
  }

  Term x;

 private:
  static Scalar scalar_of(reference::Number number, DType type) {
    return (is_float(type) ? Scalar::of_real(number.real) : Scalar::of_integer(number.integer)).cast_to(type);
  }

  std::vector<Scalar> inputs_;
  int64_t count_;
  Body body_;
  std::vector<Tensor> tensors_;
  std::vector<Term> stored_;
};

std::vector<DType> dtypes_of(const Rig& rig) {
  std::vector<DType> dtypes;
  for (const DType dtype : all_dtypes()) {
    if (dtype != DType::F64 || rig.capabilities().has_f64) dtypes.push_back(dtype);
  }
  return dtypes;
}

// Values that a driver knows something about.
std::vector<Term> known_terms(Sweep& sweep, DType type) {
  std::vector<Term> terms;
  for (const Scalar value : special_values(type)) terms.push_back(sweep.constant(type, value));
  if (type == DType::Bool) return terms;
  const Term is_small = sweep.applied(Function::Lt, sweep.x, terms[2]);
  terms.push_back(sweep.selected(is_small, sweep.x, terms[0]));
  terms.push_back(sweep.converted(is_small, type));
  terms.push_back(sweep.converted(sweep.constant(DType::I32, {}), type));
  terms.push_back(sweep.applied(Function::Neg, sweep.x, sweep.x));
  return terms;
}

TEST_CASE("no function is folded with a constant, or with its other operand") {
  Rig rig;
  for (const DType type : dtypes_of(rig)) {
    if (is_narrow(type)) continue;
    for (const Function function : functions_on(type)) {
      Sweep sweep(type);
      sweep.expect(sweep.applied(function, sweep.x, sweep.x));
      // A software driver takes a second to compile many copies of a costly function.
      const bool is_brief = rig.capabilities().is_software && is_costly(function);
      for (const Term& known : is_brief ? std::vector{sweep.constant(type, {})} : known_terms(sweep, type)) {
        sweep.expect(sweep.applied(function, known, sweep.x));
        if (arity(function) == 2) sweep.expect(sweep.applied(function, sweep.x, known));
      }
      sweep.check(rig, function, type == DType::F64 ? 1e-14 : 1e-6);
    }
  }
}

TEST_CASE("no function is cancelled by the next") {
  using enum Function;
  Rig rig;
  for (const DType type : dtypes_of(rig)) {
    if (!is_float(type) || is_narrow(type)) continue;
    Sweep sweep(type);
    const Term& x = sweep.x;
    const Term big = sweep.constant(type, Scalar::of_real(type == DType::F64 ? 0x1p1000 : 0x1p100));
    sweep.expect(sweep.applied(Sub, sweep.applied(Add, x, big), big));
    sweep.expect(sweep.applied(Div, sweep.applied(Mul, x, big), big));
    sweep.expect(sweep.applied(Neg, sweep.applied(Sub, x, x), x));
    sweep.expect(sweep.applied(Mul, sweep.applied(Sqrt, x, x), sweep.applied(Sqrt, x, x)));
    sweep.expect(sweep.applied(Sqrt, sweep.applied(Mul, x, x), x));
    for (const Function comparison : {Eq, Ne, Lt, Le}) {
      const Term holds = sweep.applied(comparison, x, big);
      sweep.expect(sweep.applied(Not, holds, holds));
      sweep.expect(sweep.selected(holds, x, big));
      sweep.expect(sweep.selected(holds, big, x));
      sweep.expect(sweep.applied(comparison, sweep.applied(Abs, x, x), sweep.applied(Sub, x, x)));
    }
    sweep.check(rig, Add, 1e-6);
  }
}

TEST_CASE("no cast is cancelled by the next") {
  Rig rig;
  for (const DType from : dtypes_of(rig)) {
    if (is_narrow(from)) continue;
    for (const DType via : dtypes_of(rig)) {
      Sweep sweep(from);
      const Term middle = sweep.cast(sweep.x, via);
      for (const DType to : dtypes_of(rig)) sweep.expect(sweep.cast(middle, to));
      sweep.check(rig, Function::Add, 0);
    }
  }
}

}  // namespace
}  // namespace gradc::vulkan::test
