// What the importer changes in a model, beyond translating each node.
#pragma once

#include "onnx/file/file.h"
#include "onnx/import/model_builder.h"

namespace gradc::onnx {

// PyTorch's exporters store equal weights once. Fresh ones are often equal, and must part ways when they are trained.
// Gives each of them an initialiser of its own again. A weight that the model really shares stays one.
void separate_equal_weights(FileGraph& graph, ModelBuilder& builder);

// If `node` ends a norm, an activation or attention that an exporter spelled out, makes it that op, so that it reaches
// the tuned kernels and their stated gradients. The nodes inside stay, for any other reader.
//
// A replacement means what was written at every size and for special values too, but for rounding. So a pattern relies
// only on proven facts. Without them the nodes are left alone, or become an op that decides once shapes are known.
void recognise(NodeDecl& node, ModelBuilder& builder);

}  // namespace gradc::onnx
