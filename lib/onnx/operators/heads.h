// What the attention operators of ONNX and of ONNX Runtime share.
#pragma once

#include <vector>

#include "graph/value.h"

namespace gradc::onnx {

struct Operator;
std::vector<Operator> microsoft_attention_rows();

// From [batch, positions, heads * depth] to [batch, heads, positions, depth], and back.
Value split_into_heads(Value x, int64_t heads);
Value join_heads(Value x);

// Rotates the first 2 * pairs features of x[batch, heads, positions, depth] by angles of [batch, positions, pairs].
Value rotate_front(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace gradc::onnx
