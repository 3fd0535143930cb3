// Exporters spell out layer norm, RMS norm, GELU, SiLU and attention. This finds each at its last node, and makes that
// node the native op, which has a tuned kernel or a better gradient:
//
//   y = mul(mul(x, add(erf(div(x, 1.4142135)), 1)), 0.5)   ->   y = gelu(x)
//
// The inner nodes stay, and run only if something else needs them. Only constants are matched, never params.
#pragma once

#include "formats/onnx/draft.h"

namespace gradc::onnx {

// May add nodes that the new `node` needs to the draft.
void recognise(NodeDecl& node, Draft& draft);

}  // namespace gradc::onnx
