// What the lowerings of products share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backends/vulkan/codegen/indexer.h"

namespace gradc::vulkan {

// Adds the dispatch of a tiled product, whose epilogue ranges over these groups of a space.
using Multiply = std::function<void(const Body& epilogue, const Shape& space, const std::vector<AxisGroup>& groups)>;

// With several splits of the depth, their sums go to scratch, and a second dispatch adds them and runs the epilogue.
void multiply_in_splits(const ContractionKernel& kernel, int64_t splits, Lowering& lowering, const Multiply& multiply);

// How many of its `sums` a thread takes through the epilogue together. More put more loads in flight, and more code.
int sums_at_once(int sums, const Body& epilogue, int lanes, const Capabilities& device);

// Defines start_of(column), the address of that row of blocks. See compiler::multiplies_blocks.
std::string write_start_of_blocks(const ContractionKernel& kernel, ShaderWriter& shader);

}  // namespace gradc::vulkan
