// The composites that several families of ONNX operators share, and that no native op needs.
#pragma once

#include <limits>
#include <vector>

#include "ops/composites.h"

namespace gradc::onnx {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline Value softsign(Value x) { return x / (1 + abs(x)); }
inline Value thresholded_relu(Value x, double alpha) { return where(x > alpha, x, 0); }
inline Value affine(Value x, double alpha, double beta) { return alpha * x + beta; }
inline Value scaled_tanh(Value x, double alpha, double beta) { return alpha * tanh(beta * x); }
// alpha * x + beta within 0 and 1. As in PyTorch, there is no gradient at either knee.
Value hard_sigmoid(Value x, double alpha, double beta);

// `function` along an axis, or with `flattens`, along all the axes from that one on as one.
Value along_rows(Value (*function)(Value, size_t), Value x, size_t axis, bool flattens);
// The p-th root of a sum of powers. Where that is 0, so is the gradient, as in PyTorch.
Value norm_root(Value powers, double p);
// Rounded to even and limited to the range of an integer `dtype`.
Value saturate(Value x, DType dtype);

}  // namespace gradc::onnx
