// Recognises the ops that exporters spell out, so that they reach the tuned kernels and their stated gradients.
//
// A replacement means what was written at every size and for special values too, but for rounding. So a pattern relies
// only on proven facts. Without them the nodes are left alone, or become an op that decides once shapes are known.
#pragma once

#include "onnx/import/model_builder.h"

namespace gradc::onnx {

// If `node` ends a norm, an activation or attention, makes it that op. The nodes inside stay, for any other reader.
void recognise(NodeDecl& node, ModelBuilder& builder);

void recognise_attention(NodeDecl& product, ModelBuilder& builder);  // For a matmul.

}  // namespace gradc::onnx
