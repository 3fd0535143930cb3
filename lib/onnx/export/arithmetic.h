// gradc's arithmetic in ONNX, at any shape, and with the meaning that gradc gives to the cases that ONNX leaves open.
// It is done in compute types, and uses only what ONNX Runtime has a kernel for.
#pragma once

#include "graph/function.h"
#include "onnx/export/writer.h"

namespace gradc::onnx::exporting {

inline Wire widened(Wire x) { return as_type(x, compute_type(x.dtype)); }

// What a value of `dtype` is kept in between nodes. A narrow float is not rounded there, as it need not be in gradc.
constexpr DType held_type(DType dtype) { return is_float(dtype) ? compute_type(dtype) : dtype; }

// With `is_tame`, an integer's divisor is known not to be 0 or -1, or its exponent to be from 2 to 3.
Wire function_of(Function function, const Wires& args, bool is_tame = false);
// See prim::Convert. The result has the compute type of `dtype`.
Wire converted(Wire x, DType dtype, bool rounds);
// ONNX Runtime adds terms one after another, so a sum of more than this many is done in f64.
constexpr int64_t kLongestSumInF32 = 1 << 16;
inline Wire for_summing(Wire x, bool is_long) { return is_long && is_float(x.dtype) ? as_type(x, DType::F64) : x; }
// By Add, Mul, Max or Min.
Wire reduced(Function function, Wire x, const std::vector<int64_t>& axes, bool keeps_axes);
Wire running_totals(Function function, Wire x, int64_t axis);
// See prim::Top. `count` is an i64 vector of one element.
Wire top_positions(Wire keys, Wire count, int64_t axis, bool largest);
// Zeros of the shape of the bool `fails`, unless one of its elements is true. Then the runtime stops, and names a node
// after `failure`.
Wire zero_unless(Wire fails, const std::string& failure);

}  // namespace gradc::onnx::exporting
