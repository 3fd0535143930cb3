// Opens any kind of model: a graph file, an ONNX model, or a case that names either.
#pragma once

#include <filesystem>

#include "model/model.h"

namespace gradc {

// Errors name the file, the node or tensor, and the cause.
Case load_model(const std::filesystem::path& path);

// The same for JSON that is already parsed. `path` is for messages and relative files.
Case parse_model(const Json& json, const std::filesystem::path& path);

}  // namespace gradc
