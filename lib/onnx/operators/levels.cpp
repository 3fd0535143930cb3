#include "onnx/operators/levels.h"

#include "onnx/operators/composites.h"

namespace gradc::onnx {

Value per_line(Value numbers, Value x, int64_t axis) {
  if (numbers.size() == 1) return reshape(numbers, {});
  return numbers.rank() == 1 ? along(x, resolve_axis(axis, x.rank()), numbers) : numbers;
}

Value centred(Value x, Value zero, int64_t axis) {
  const Value wide = convert(x, DType::I32);
  return zero ? wide - broadcast(convert(per_line(zero, x, axis), DType::I32), x.shape()) : wide;
}

Value nearest_levels(Value steps, Value zero, int64_t axis, DType dtype) {
  const Value whole = apply(Function::Round, {steps});
  return saturate(zero ? whole + convert(per_line(zero, steps, axis), DType::F32) : whole, dtype);
}

}  // namespace gradc::onnx
