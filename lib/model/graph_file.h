// Graph files, to and from a Model.
#pragma once

#include <filesystem>
#include <string>

#include "model/model.h"

namespace gradc {

// Reads and links a graph file, with its blocks expanded, an ONNX model, or a case that names either. Errors name the
// file, the node or tensor, and the cause. Ops and their attributes are checked later, against the op table.
Model read_model(const std::filesystem::path& path);

// `path` is for messages and relative files.
Model parse_model(const Json& json, const std::filesystem::path& path);

// A graph file that reads back as `model`, with one tensor, node or step on each line. File sources are written
// relative to `folder`.
std::string format_model(const Model& model, const std::filesystem::path& folder);

}  // namespace gradc
