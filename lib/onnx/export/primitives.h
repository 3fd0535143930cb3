// Primitives as ONNX nodes. Any op can be written so, but only for the shapes that it was built at.
#pragma once

#include "onnx/export/writer.h"

namespace gradc::onnx::exporting {

// The program's outputs in their compute types, given a wire for each slot. Its fused kernels must be decomposed.
// A program of scalars gives nodes that serve any shapes which broadcast.
Wires write_primitives(Writer& writer, const Program& program, const Wires& slots, bool has_long_sums = false);
bool has_long_sums(const Program& program);

// A value, less any broadcast that its users can do for themselves.
struct Compact {
  Wire wire{};
  Shape shape{};
};

// These take arguments of their full shapes.
Compact write_view(const Node& node, Wire x, const Shape& from);
Wires write_elimination(const Node& node, Wire x);
Wire write_substitution(const Node& node, Wire a, Wire b);

}  // namespace gradc::onnx::exporting
