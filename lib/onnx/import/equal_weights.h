// PyTorch's exporters store equal weights once. Fresh ones are often equal, and must part ways when they are trained.
#pragma once

#include "onnx/file/file.h"
#include "onnx/import/model_builder.h"

namespace gradc::onnx {

// Gives each of them an initialiser of its own again. A weight that the model really shares stays one.
void separate_equal_weights(FileGraph& graph, ModelBuilder& builder);

}  // namespace gradc::onnx
