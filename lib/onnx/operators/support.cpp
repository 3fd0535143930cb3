#include "onnx/operators/support.h"

#include <algorithm>

#include "onnx/operators/table.h"

namespace gradc::onnx {
namespace {

Value argument_named(OpCall& call, std::string_view name) {
  const std::vector<Parameter> parameters = call.op().parameters();
  return call[std::ranges::find(parameters, name, &Parameter::name) - parameters.begin()];
}

Op named_row(std::string_view name, std::string_view signature, std::vector<Attribute> attributes, Typing typing,
             std::function<Results(OpCall&)> build) {
  return {fmt::format("{}{}", kOpPrefix, name), signature, std::move(attributes), typing, "", std::move(build)};
}

}  // namespace

Op row(std::string_view name, std::string_view signature, std::vector<Attribute> attributes, Typing typing,
       Value (*build)(OpCall&)) {
  return named_row(name, signature, std::move(attributes), typing, build);
}

Op row(std::string_view name, std::string_view signature, std::vector<Attribute> attributes, Typing typing,
       Results (*build)(OpCall&)) {
  return named_row(name, signature, std::move(attributes), typing, build);
}

bool has_setting(OpCall& call, std::string_view name) { return argument_named(call, name) || call.has(name); }

std::vector<int64_t> integer_settings(OpCall& call, std::string_view name) {
  const Value given = argument_named(call, name);
  if (!given) return call.has(name) ? call.integers(name) : std::vector<int64_t>{};
  std::vector<int64_t> values = call.environment().known(given).integers();
  for (const int64_t value : values) {
    if (value > kMaxElements || value < -kMaxElements) fail("'{}': {} is past the limit of 2^40", name, value);
  }
  return values;
}

std::vector<int64_t> saturating_settings(OpCall& call, std::string_view name) {
  const Value given = argument_named(call, name);
  if (!given) return integer_settings(call, name);
  std::vector<int64_t> values = call.environment().known(given).integers();
  for (int64_t& value : values) value = std::clamp(value, -kMaxElements, kMaxElements);
  return values;
}

std::vector<double> real_settings(OpCall& call, std::string_view name) {
  if (const Value given = argument_named(call, name)) return call.environment().known(given).reals();
  if (!call.has(name)) return {};
  return call.attribute(name).is_array() ? call.numbers(name) : std::vector{call.number(name)};
}

int64_t integer_setting(OpCall& call, std::string_view name) {
  const std::vector<int64_t> values = integer_settings(call, name);
  require_count(name, values.size(), 1);
  return values[0];
}

Value scalar_setting(OpCall& call, std::string_view name, DType dtype) {
  if (const Value given = argument_named(call, name)) return convert(reshape(given, {}), compute_type(dtype));
  return call.has(name) ? fill(call.graph(), compute_type(dtype), {}, call.scalar(name, dtype)) : Value();
}

Axes axes_setting(OpCall& call, size_t rank) {
  Axes axes;
  for (const int64_t given : integer_settings(call, "axes")) {
    const size_t axis = resolve_axis(given, rank);
    if (std::ranges::count(axes, axis) > 0) fail("axis {} is given twice", axis);
    axes.push_back(axis);
  }
  if (!axes.empty()) return axes;
  while (axes.size() < rank) axes.push_back(axes.size());
  return axes;
}

DType dtype_attribute(OpCall& call, std::string_view name, DType fallback) {
  return call.has(name) ? parse_dtype(call.text(name)) : fallback;
}

void require_count(std::string_view what, size_t given, size_t needed) {
  if (given != needed) fail("'{}' needs {} value{}, not {}", what, needed, needed == 1 ? "" : "s", given);
}

Shape part_of(const Shape& shape, size_t first, size_t end) {
  end = std::min(end, shape.size());
  return {shape.begin() + static_cast<ptrdiff_t>(std::min(first, end)), shape.begin() + static_cast<ptrdiff_t>(end)};
}

Shape joined(std::initializer_list<Shape> parts) {
  Shape all;
  for (const Shape& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Axes axes_from(Value x, size_t first) {
  Axes axes;
  for (size_t axis = first; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

Value along(Value x, size_t axis, Value numbers) {
  Shape shape(x.rank(), 1);
  shape[axis] = numbers.size();
  return reshape(numbers, shape);
}

Value pick(Value x, size_t axis, const std::vector<int64_t>& positions) {
  Shape shape = x.shape();
  const DType dtype = shape[axis] > INT32_MAX ? DType::I64 : DType::I32;
  shape[axis] = std::ssize(positions);
  const Value index = constant(x.graph(), Tensor::of_integers(dtype, {shape[axis]}, positions));
  return gather(x, broadcast(along(x, axis, index), shape), axis);
}

Value repeat_each(Value x, size_t axis, int64_t count) {
  if (count == 1) return x;
  const Shape before = part_of(x.shape(), 0, axis);
  const Shape after = part_of(x.shape(), axis + 1);
  const Value repeated = broadcast(unsqueeze(x, axis + 1), joined({before, {x.shape()[axis], count}, after}));
  return reshape(repeated, joined({before, {x.shape()[axis] * count}, after}));
}

Value along_rows(Value (*function)(Value, size_t), Value x, size_t axis, bool flattens) {
  if (!flattens) return function(x, axis);
  const Value rows = reshape(x, joined({part_of(x.shape(), 0, axis), {element_count(part_of(x.shape(), axis))}}));
  return reshape(function(rows, axis), x.shape());
}

Value norm_root(Value powers, double p) {
  if (p == 1) return powers;
  const Value is_zero = equal(powers, 0);
  const Value positive = where(is_zero, 1, powers);
  return where(is_zero, 0, p == 2 ? sqrt(positive) : pow(positive, 1 / p));
}

Value hard_sigmoid(Value x, double alpha, double beta) {
  const Value line = alpha * x + beta;
  return where(line <= 0, 0, where(line >= 1, 1, line));
}

Value saturate(Value x, DType dtype) {
  const Value low = number_like(x, static_cast<double>(lowest_integer(dtype)));
  const Value high = number_like(x, static_cast<double>(highest_integer(dtype)));
  return cast(clamp(apply(Function::Round, {x}), low, high), dtype);
}

}  // namespace gradc::onnx
