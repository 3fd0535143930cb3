// A case that holds only inputs and steps, and names the model that they are for: {"model": "net.onnx", ...}.
#pragma once

#include <filesystem>
#include <optional>

#include "model/model.h"

namespace gradc {

// Nothing for any other JSON. `path` is the case's own.
std::optional<std::filesystem::path> model_of_case(const Json& json, const std::filesystem::path& path);

// Gives the case's `inputs` to the model's tensors of those names, and binds its dimensions as --input would.
void give_inputs(const Json& inputs, Model& model);

}  // namespace gradc
