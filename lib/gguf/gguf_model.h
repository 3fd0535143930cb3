// A GGUF file as a model.
#pragma once

#include <filesystem>

#include "model/model.h"
#include "support/files.h"

namespace gradc::gguf {

bool looks_like_model(const FileBytes& bytes, const std::filesystem::path& path);

struct Imported {
  Json graph;  // With its blocks.
  Case model;
};

// As a graph file at `graph_path`, which uses each of the file's tensors. Errors start with `path`.
Imported import_model(const FileBytes& bytes, const std::filesystem::path& path,
                      const std::filesystem::path& graph_path);

}  // namespace gradc::gguf
