// Reductions and running sums.
#include <algorithm>
#include <limits>

#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

// As in PyTorch, a scalar has an axis 0 to reduce over.
Value at_least_vector(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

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

}  // namespace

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
      {"cumsum",
       "x",
       {{"axis", Integer, "-1"}},
       Counts,
       "Running sums. Integers give i64.",
       [](OpCall& call) {
         const Value x = at_least_vector(summable(call[0]));
         return reshape(cumsum(x, call.axis(x)), call[0].shape());
       }},
  };
}

}  // namespace gradc
