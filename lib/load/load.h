// Opens any kind of model, and joins the tables of each kind, so that nothing below includes lib/onnx.
#pragma once

#include <filesystem>
#include <string_view>

#include "model/model.h"
#include "ops/op.h"

namespace gradc {

// Errors name the file, the node or tensor, and the cause.
Case load_model(const std::filesystem::path& path);

// The same for JSON that is already parsed. `path` is for messages and relative files.
Case parse_model(const Json& json, const std::filesystem::path& path);

// Fails on an unknown name, and suggests the nearest.
const Op& find_op(std::string_view name);

// Adds them to the table, once. Loading a model does it, so call it only to read tensors before that.
void join_tensor_formats();

}  // namespace gradc
