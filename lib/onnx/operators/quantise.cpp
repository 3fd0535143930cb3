// ONNX's linear quantisation.
#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

// A scale or a zero point, for the whole of `x` or for each position along an axis.
Value spread(Value numbers, Value x, int64_t axis) {
  if (numbers.size() == 1) return reshape(numbers, {});
  return numbers.rank() == 1 ? along(x, resolve_axis(axis, x.rank()), numbers) : numbers;
}

// The same, or for each block along the axis.
Value spread_as_stated(OpCall& call, Value numbers) {
  const Value x = call[0];
  const int64_t block = call.integers("block_size", 1, 0)[0];
  if (block == 0) return broadcast(spread(numbers, x, call.integer("axis")), x.shape());
  const size_t axis = call.axis(x);
  const Shape blocks = with_size(x.shape(), axis, ceil_div(x.shape()[axis], block));
  require_shape(numbers, "a scale or zero point for each block", blocks);
  return slice(repeat_each(numbers, axis, block), axis, 0, x.shape()[axis]);
}

Value quantised(Value steps, Value zero, DType dtype) {
  if (!is_integer(dtype)) fail("it quantises to integers, not {}", name_of(dtype));
  const Value whole = apply(Function::Round, {steps});
  return saturate(zero ? whole + convert(zero, whole.dtype()) : whole, dtype);
}

Value build_quantise(OpCall& call) {
  const Value steps = convert(call[0], DType::F32) / convert(spread_as_stated(call, call[1]), DType::F32);
  if (!call[2]) return quantised(steps, {}, dtype_attribute(call, "output_dtype", DType::U8));
  return quantised(steps, spread_as_stated(call, call[2]), call[2].dtype());
}

Value build_dequantise(OpCall& call) {
  const Value steps = call[2] ? call[0] - spread_as_stated(call, call[2]) : call[0];
  const Value y = convert(steps, DType::F32) * convert(spread_as_stated(call, call[1]), DType::F32);
  return convert(y, dtype_attribute(call, "output_dtype", call[1].dtype()));
}

void translate_quantise(Translation& t) {
  if (t.integer("precision") <= 1) t.drop("precision");
  if (t.integer("output_dtype") == 0) t.drop("output_dtype");
}

Results build_dynamic(OpCall& call) {
  const Value x = convert(call[0], DType::F32);
  const Value low = minimum(reshape(reduce(Function::Min, x, all_axes(x)), {}), 0);
  const Value high = maximum(reshape(reduce(Function::Max, x, all_axes(x)), {}), 0);
  const Value scale = where(equal(high, low), 1, (high - low) / UINT8_MAX);
  const Value zero = saturate(-low / scale, DType::U8);
  return {quantised(x / scale, zero, DType::U8), scale, zero};
}

}  // namespace

std::vector<Operator> quantise_rows() {
  const std::vector<Attribute> layout = {{"axis", Integer, "1"}, {"block_size", Integer, "0"}, {"output_dtype", Text}};
  return {
      row("QuantizeLinear", "x, scale:other, zero?:index", layout, AsBuilt, build_quantise)
          .translated_by(translate_quantise)
          .ignores({"saturate"})
          .constants_from(1)
          .gives_dtype_in("output_dtype"),
      row("DequantizeLinear", "x, scale:other, zero?", layout, AsBuilt, build_dequantise)
          .translated_by(translate_quantise)
          .constants_from(1)
          .gives_dtype_in("output_dtype")
          .gives_dtype_of(1),
      row("DynamicQuantizeLinear", "x", {}, AsBuilt, build_dynamic),
  };
}

}  // namespace gradc::onnx
