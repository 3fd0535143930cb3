// An ONNX file as a Model. Weights become params, running statistics state, and scalars, integers and attribute-like
// initialisers constants. Values keep their names, and symbolic dimensions become named ones.
#pragma once

#include <filesystem>

#include "model/model.h"
#include "support/files.h"

namespace gradc::onnx {

bool looks_like_model(const FileBytes& bytes, const std::filesystem::path& path);

// What becomes of the nodes that no output needs, such as the insides of a recognised layer norm.
enum class DeadNodes : uint8_t { Kept, Dropped };

// `bytes` are those of the file at `path`. Large weights are not read: their sources point into the file. A model that
// gradc cannot run fails once, with every unsupported op, attribute and type.
Model import_model(const FileBytes& bytes, const std::filesystem::path& path, DeadNodes dead_nodes);

}  // namespace gradc::onnx
