// The products of quantised integers, which are exact in i32.
#include "onnx/operators/families.h"
#include "onnx/operators/sliding.h"

namespace gradc::onnx {
namespace {

// A scale or a zero point, for the whole of `x` or for each position along an axis.
Value per_line(Value numbers, Value x, int64_t axis) {
  if (numbers.size() == 1) return reshape(numbers, {});
  return numbers.rank() == 1 ? along(x, resolve_axis(axis, x.rank()), numbers) : numbers;
}

Value centred(Value x, Value zero, int64_t axis) {
  const Value wide = convert(x, DType::I32);
  return zero ? wide - broadcast(convert(per_line(zero, x, axis), DType::I32), x.shape()) : wide;
}

Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero) {
  return matmul(centred(a, a_zero, -2), centred(b, b_zero, -1));
}

Value integer_convolution(OpCall& call, Value x, Value x_zero, Value w, Value w_zero, Value bias) {
  return convolve(centred(x, x_zero, 1), centred(w, w_zero, 0), bias, read_convolution(call, x, w));
}

// For the arguments (a, its scale, its zero, b, its scale, its zero, the result's scale, its zero).
Value requantised(OpCall& call, Value product, int64_t a_axis, int64_t b_axis) {
  const auto scale = [&](size_t index, int64_t axis) {
    return convert(per_line(call[index], product, axis), DType::F32);
  };
  const Value factor = scale(1, a_axis) * scale(4, b_axis) / scale(6, a_axis);
  const Value whole = apply(Function::Round, {convert(product, DType::F32) * factor});
  return saturate(whole + scale(7, a_axis), call[7].dtype());
}

}  // namespace

std::vector<Operator> integer_product_rows() {
  return {
      row("MatMulInteger", "a:index, b:index, a_zero?:index, b_zero?:index", {}, AsBuilt,
          [](OpCall& call) { return integer_matmul(call[0], call[2], call[1], call[3]); })
          .gives(DType::I32),
      row("ConvInteger", "x:index, w:index, x_zero?:index, w_zero?:index", convolution_attributes(), AsBuilt,
          [](OpCall& call) { return integer_convolution(call, call[0], call[2], call[1], call[3], {}); })
          .gives(DType::I32),
      row("QLinearMatMul",
          "a:index, a_scale:other, a_zero:index, b:index, b_scale:other, b_zero:index, y_scale:other, y_zero:index", {},
          AsBuilt,
          [](OpCall& call) { return requantised(call, integer_matmul(call[0], call[2], call[3], call[5]), -2, -1); })
          .constants_from(1),
      row("QLinearConv",
          "x:index, x_scale:other, x_zero:index, w:index, w_scale:other, w_zero:index, y_scale:other, y_zero:index, "
          "b?:index",
          convolution_attributes(), AsBuilt,
          [](OpCall& call) {
            return requantised(call, integer_convolution(call, call[0], call[2], call[3], call[5], call[8]), 1, 1);
          })
          .constants_from(1),
  };
}

}  // namespace gradc::onnx
