// Random numbers. Each is a hash of the seed, the node's name, the number of calls that have drawn before, the pass of
// each loop around the node, and the position. So it has the same bits on every device and under any fusion.
#pragma once

#include "ops/op_call.h"

namespace gradc {

inline Value hash(Operand a, Operand b) { return apply(Function::Hash, {a, b}); }
// From an i32 scalar, one that differs in each pass of the loops that are being built.
Value key_for_pass(Value key);
Value hash_positions(Value key, const Shape& shape);  // An i32 for each row-major position.

// A node makes at most one of these draws, since a second would repeat the first's bits.
Value random_uniform(OpCall& call, const Shape& shape, DType dtype, double low, double high);
Value random_normal(OpCall& call, const Shape& shape, DType dtype, double mean, double deviation);
Value categorical(OpCall& call, Value logits);

}  // namespace gradc
