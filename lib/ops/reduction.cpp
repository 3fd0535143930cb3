// Reductions and running totals.
#include <algorithm>
#include <limits>

#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

// Sums and products of integers are i64.
Value summable(Value x) { return is_float(x.dtype()) ? x : convert(x, DType::I64); }

Axes reduced_axes(OpCall& call, Value x) {
  Axes axes = resolve_axes(call.has("axes") ? call.integers("axes") : std::vector<int64_t>{}, x.rank());
  std::ranges::sort(axes);
  return axes;
}

Value extreme(Function function, Value x, const Axes& axes) {
  if (count_along(x, axes) == 0) fail("it has no value over an empty axis of {}", format_shape(x.shape()));
  return reduce(function, x, axes);
}

Op reduction_op(std::string name, Typing typing, std::string_view summary,
                std::function<Value(OpCall&, Value, const Axes&)> build, std::vector<Attribute> attributes = {}) {
  attributes.insert(attributes.begin(), {{"axes", Integers}, {"keepdims", Flag, "false"}});
  return {std::move(name), "x", std::move(attributes), typing, summary, [build = std::move(build)](OpCall& call) {
            const Value x = at_least_vector(call[0]);
            const Axes axes = reduced_axes(call, x);
            const Value kept = build(call, x, axes);
            return call.flag("keepdims") && call[0].rank() > 0 ? kept : squeeze(kept, axes);
          }};
}

Op position_op(std::string name, Function function, std::string_view summary) {
  return {std::move(name),
          "x",
          {{"axis", Integer, "-1"}, {"keepdims", Flag, "false"}},
          Typing::Counts,
          summary,
          [function](OpCall& call) {
            const Value x = at_least_vector(call[0]);
            const Axes axes = {call.axis(x)};
            const Value position = convert(position_of(x, extreme(function, x, axes), axes), DType::I64);
            return call.flag("keepdims") && call[0].rank() > 0 ? position : squeeze(position, axes);
          }};
}

Op running_op(std::string name, Value (*totals)(Value, size_t), std::string_view summary) {
  return {std::move(name), "x", {{"axis", Integer, "-1"}}, Typing::Counts, summary, [totals](OpCall& call) {
            const Value x = at_least_vector(summable(call[0]));
            return reshape(totals(x, call.axis(x)), call[0].shape());
          }};
}

// It divides by no zero: no gradient gets past the first, and the first itself counts as a 1.
Value cumprod_gradient(Value x, Value gradient, size_t axis) {
  const Value position = positions_along(x, axis);
  const Value first_zero = position_of(equal(x, 0), fill(x.graph(), DType::Bool, {}, Scalar::of_integer(1)), {axis});
  const Value is_before = position < first_zero;
  const Value is_first = equal(position, first_zero);
  const Value terms = gradient * cumulative(Function::Mul, where(is_first, 1, x), axis);
  const Value later_terms = flip(cumsum(flip(where(is_before, terms, 0), axis), axis), axis);
  return where(is_before, later_terms / x, where(is_first, sum(where(is_before, 0, terms), {axis}), 0));
}

// The same as a polynomial, whose own derivatives are right at zeros too. It doubles its reach in each round.
Value smooth_cumprod_gradient(Value x, Value gradient, size_t axis) {
  const int64_t length = x.shape()[axis];
  Value factors = slice(x, axis, 1, length);
  for (int64_t reach = 1; reach < length; reach *= 2) {
    gradient = gradient + factors * slice(gradient, axis, reach, length);
    factors = factors * slice(factors, axis, reach, length);
  }
  return gradient * slice(cumprod(x, axis), axis, -1, length, 1, Scalar::of_integer(1));
}

// The same by Horner's rule, a position at a time. Scans and sums along so short an axis would leave most lanes idle.
Value short_cumprod_gradient(Value x, Value gradient, size_t axis) {
  const int64_t length = x.shape()[axis];
  std::vector<Value> parts(length);
  for (int64_t i = length - 1; i >= 0; --i) {
    parts[i] = slice(gradient, axis, i, 1);
    if (i + 1 < length) parts[i] = parts[i] + slice(x, axis, i + 1, 1) * parts[i + 1];
  }
  Value before;
  for (int64_t i = 1; i < length; ++i) {
    before = before ? before * slice(x, axis, i - 1, 1) : slice(x, axis, 0, 1);
    parts[i] = parts[i] * before;
  }
  return concat(parts, axis);
}

}  // namespace

Value cumprod(Value x, size_t axis) {
  return with_gradient(cumulative(Function::Mul, x, axis), {x}, [axis](const GradientRequest& request) {
    constexpr int64_t kShortAxis = 4;
    const int64_t length = request.inputs[0].shape()[axis];
    const auto rule = length > 0 && length <= kShortAxis ? short_cumprod_gradient
                      : request.differentiable           ? smooth_cumprod_gradient
                                                         : cumprod_gradient;
    return std::vector{rule(widen(request.inputs[0]), request.gradient, axis)};
  });
}

Value logsumexp(Value x, const Axes& axes) {
  const Value peak = stop_gradient(reduce(Function::Max, x, axes));
  const Value shift = where(equal(abs(peak), std::numeric_limits<double>::infinity()), 0, peak);
  return log(sum(exp(x - shift), axes)) + shift;
}

Value variance(Value x, const Axes& axes, double correction) {
  const double freedom = std::max(0.0, static_cast<double>(count_along(x, axes)) - correction);
  return sum(square(x - mean(x, axes)), axes) / freedom;
}

Value flat_positions(Value x, const Axes& axes) {
  Shape shape(x.rank(), 1);
  for (const size_t axis : axes) shape[axis] = x.shape()[axis];
  const int64_t count = element_count(shape);
  return reshape(iota(x.graph(), count >= INT32_MAX ? DType::I64 : DType::I32, count), shape);
}

Value position_of(Value x, Value extreme, const Axes& axes) {
  const Value found = is_float(x.dtype()) ? equal(x, extreme) | is_nan(x) : equal(x, extreme);
  return reduce(Function::Min, where(found, flat_positions(x, axes), static_cast<double>(count_along(x, axes))), axes);
}

std::vector<Op> reduction_ops() {
  using enum Typing;
  return {
      reduction_op("sum", Counts, "The sum over the axes, by default all. Integers give i64.",
                   [](OpCall&, Value x, const Axes& axes) { return sum(summable(x), axes); }),
      reduction_op("mean", Float, "The mean.", [](OpCall&, Value x, const Axes& axes) { return mean(x, axes); }),
      reduction_op("max", Same, "The largest. Ties share the gradient.",
                   [](OpCall&, Value x, const Axes& axes) { return extreme(Function::Max, x, axes); }),
      reduction_op("min", Same, "The smallest. Ties share the gradient.",
                   [](OpCall&, Value x, const Axes& axes) { return extreme(Function::Min, x, axes); }),
      reduction_op("prod", Counts, "The product. Integers give i64.",
                   [](OpCall&, Value x, const Axes& axes) { return reduce(Function::Mul, summable(x), axes); }),
      reduction_op("logsumexp", Promote, "log(sum(exp(x))), without overflow.",
                   [](OpCall&, Value x, const Axes& axes) { return logsumexp(x, axes); }),
      reduction_op("var", Float, "The variance, divided by the count less the correction.",
                   [](OpCall& call, Value x, const Axes& axes) { return variance(x, axes, call.number("correction")); },
                   {{"correction", Number, "0"}}),
      position_op("argmax", Function::Max, "The i64 position of the first largest element."),
      position_op("argmin", Function::Min, "The i64 position of the first smallest element."),
      running_op("cumsum", cumsum, "Running sums. Integers give i64."),
      running_op("cumprod", cumprod, "Running products. Integers give i64."),
  };
}

}  // namespace gradc
