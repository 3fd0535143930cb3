#include "onnx/operators/composites.h"

namespace gradc::onnx {

Value hard_sigmoid(Value x, double alpha, double beta) {
  const Value line = affine(x, alpha, beta);
  return where(line <= 0, 0, where(line >= 1, 1, line));
}

Value pick(Value x, size_t axis, const std::vector<int64_t>& positions) {
  const DType dtype = x.shape()[axis] > INT32_MAX ? DType::I64 : DType::I32;
  const Shape shape = with_size(x.shape(), axis, std::ssize(positions));
  const Value index = constant(x.graph(), Tensor::of_integers(dtype, {shape[axis]}, positions));
  return gather(x, broadcast(along(x, axis, index), shape), axis);
}

Value overwrite(Value base, Value index, Value updates, size_t axis) {
  if (updates.size() == 0) return base;
  const Value position = broadcast(positions_along(index, axis), index.shape());
  const Value last_writer = broadcast(scatter(Function::Max, position, index, axis, base.shape()[axis]), base.shape());
  return where(last_writer >= 0, gather(updates, maximum(last_writer, 0), axis), base);
}

Value repeat_each(Value x, size_t axis, int64_t count) {
  if (count == 1) return x;
  const Value spaced = unsqueeze(x, axis + 1);
  const Value repeated = broadcast(spaced, with_size(spaced.shape(), axis + 1, count));
  return reshape(repeated, with_size(x.shape(), axis, x.shape()[axis] * count));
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

Value saturate(Value x, DType dtype) {
  const Value low = number_like(x, static_cast<double>(lowest_integer(dtype)));
  const Value high = number_like(x, static_cast<double>(highest_integer(dtype)));
  return cast(clamp(apply(Function::Round, {x}), low, high), dtype);
}

}  // namespace gradc::onnx
