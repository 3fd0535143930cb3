// Blocks are named pieces of graph, expanded where a node uses them. What the use "layers" of a block declares as "w"
// becomes "layers.w", or "layers.3.w" in a repeat, and the block's first output takes the name of the use itself.
#pragma once

#include <filesystem>

#include "model/graph_body.h"

namespace gradc {

// `body` with every use replaced by the tensors and nodes of its block. `blocks` is the graph's object of that name.
GraphBody expand_blocks(GraphBody body, const Json& blocks, const std::filesystem::path& folder);

}  // namespace gradc
