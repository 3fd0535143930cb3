#include "onnx/operators/composites.h"

namespace gradc::onnx {

Value hard_sigmoid(Value x, double alpha, double beta) {
  const Value line = affine(x, alpha, beta);
  return with_gradient(minimum(maximum(line, 0), 1), {line}, [](const GradientRequest& request) -> std::vector<Value> {
    return {where((request.inputs[0] <= 0) | (request.inputs[0] >= 1), 0, request.gradient)};
  });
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
