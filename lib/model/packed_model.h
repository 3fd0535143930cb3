// A model as a readable graph file and one file of weights, which together stand alone.
#pragma once

#include <filesystem>
#include <optional>

#include "model/model.h"

namespace gradc {

// Writes NAME.json, and its params, state and large constants to NAME.safetensors, whose path it returns if there are
// any. It replaces what it wrote itself, if that has not changed since. With `overwrites` it replaces any graph and
// that graph's weights, but no others, since a model's originals often have that very name.
std::optional<std::filesystem::path> write_packed_model(Case model, const std::filesystem::path& path, bool overwrites);

// Writes a graph whose weights stay where they are. It too replaces an edited graph only with `overwrites`.
void write_imported_graph(const Json& graph, const std::filesystem::path& path, bool overwrites);

bool is_imported_weights(const std::filesystem::path& path);  // Whether write_packed_model wrote this regular file.

}  // namespace gradc
