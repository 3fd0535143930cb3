// Plain loops for what a chain cannot do: 64-bit values, narrow dtypes, and the rare functions, which the C library
// computes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/routines.h"

namespace gradc::cpu {

// In a tile a bool is an i32 of all ones or all zeros.
inline int64_t size_in_tile(DType type) { return type == DType::Bool ? 4 : size_of(type); }

// `type` is that of the operands, or of those that Where chooses between.
Loop loop_applying(Function function, DType type, const Routines& routines);
Loop loop_converting(DType from, DType to);
// result[0] = a reduced.
Loop loop_reducing(Function function, DType type);
// For ScaledFloats: result[i] = a[i] * b[i], and result[i] = a[i] as an f32.
void multiply_scaled(LoopArguments loop);
void round_scaled(LoopArguments loop);
// result[i] = a[0].
Loop loop_repeating(DType type);
// Between a dtype as stored and its compute type.
Loop loop_widening(DType stored, const Routines& routines);
Loop loop_narrowing(DType stored, const Routines& routines);

}  // namespace gradc::cpu
