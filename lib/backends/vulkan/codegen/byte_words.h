// A product of bytes runs as a tiled product of 32-bit words, whose multiplication is a dot product of four bytes.
#pragma once

#include <optional>

#include "backends/vulkan/codegen/lowering.h"

namespace gradc::vulkan {

// The same product over operands of I32, which may be copies. Nothing if it is better done as rows.
std::optional<ContractionKernel> as_product_of_words(ContractionKernel kernel, Lowering& lowering);

}  // namespace gradc::vulkan
