// A model as a readable graph file and one file of weights, which together stand alone.
#pragma once

#include <filesystem>
#include <optional>

#include "graph/model.h"

namespace gradc {

// Writes NAME.json, and its params, state and large constants to NAME.safetensors, whose path it returns if there are
// any. It replaces no weights but those that it wrote, since a model's originals often have that very name.
std::optional<std::filesystem::path> write_packed_model(Model model, const std::filesystem::path& path);

}  // namespace gradc
