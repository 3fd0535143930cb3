// From one ONNX node to one of gradc's. It starts as the row "onnx.Op" with its attributes as they are, and the table
// of rules makes it a native op where that means exactly the same. Whatever is left that the op does not take is
// reported, so nothing is ever ignored.
#pragma once

#include <string>
#include <vector>

#include "onnx/import/model_builder.h"

namespace gradc::onnx {

struct Translated {
  NodeDecl node;
  std::vector<std::string> unsupported;  // Such as "op Loop" or "attribute 'broadcast' of Add".
};

Translated translate(const FileNode& node, ModelBuilder& builder);

}  // namespace gradc::onnx
