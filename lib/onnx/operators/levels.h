// The scale and the zero point that give quantised integers their meaning.
#pragma once

#include "ops/op_call.h"

namespace gradc::onnx {

// Numbers for the whole of `x`, or for each position along an axis, shaped to broadcast against it.
Value per_line(Value numbers, Value x, int64_t axis);
// x - zero, as i32. The zero may be empty.
Value centred(Value x, Value zero, int64_t axis);
// The integers of `dtype` that are nearest to steps + zero.
Value nearest_levels(Value steps, Value zero, int64_t axis, DType dtype);

}  // namespace gradc::onnx
