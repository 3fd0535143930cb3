// Graph files, to and from a Case. Each `path` is the file's own, for messages and relative files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "model/model.h"

namespace gradc {

// Expands the blocks and links the model. Ops and their attributes are checked later, against the op table.
Case parse_graph(const Json& json, const std::filesystem::path& path);

// A file may hold only inputs and steps, and name the model that they are for: {"model": "net.onnx", ...}.
std::optional<std::filesystem::path> model_of_case(const Json& json, const std::filesystem::path& path);
Case parse_case_for(Model named, const Json& json, const std::filesystem::path& path);

// Keeps the command from writing over any file that the model's tensors come from.
void protect_files_of(const Model& model);

enum class NodeStyle : uint8_t { Objects, Readable };  // Readable has expressions where they say it better.

// A graph file that reads back as `model`, with one tensor, node or step on each line. File sources are written
// relative to `folder`.
std::string format_model(const Case& model, const std::filesystem::path& folder, NodeStyle style = NodeStyle::Objects);
// The same layout for the JSON of a graph file, which keeps its blocks.
std::string format_graph(const Json& graph);

}  // namespace gradc
