// What lets the rest of the exporter write a node wherever it needs one, with no thought for repeats or names.
#pragma once

#include <string>

#include "onnx/export/writer.h"

namespace gradc::onnx::exporting {

// Shares equal nodes that have made-up names, drops the nodes and weights that no output needs, and gives each value a
// name of its own.
Draft tidied(Writer& writer);

// Equal for equal values. It is empty for a body.
std::string key_of(const DraftAttribute& value);

}  // namespace gradc::onnx::exporting
