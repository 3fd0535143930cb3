// An architecture is a graph file with gaps that a GGUF file's metadata fills. docs/gguf.md describes it.
#pragma once

#include <string>

#include "support/json.h"
#include "tensor_io/gguf.h"

namespace gradc::gguf {

// The plain graph for `file`, whose weights name `file_name` as their source. Fails on a key that it would ignore.
Json graph_of_architecture(const std::string& name, const GgufFile& file, const std::string& file_name);

}  // namespace gradc::gguf
