// A tensor in blocks as a graph file writes it: nested lists, with each row's bytes as one text in hexadecimal.
#pragma once

#include "support/json.h"
#include "tensor/tensor.h"

namespace gradc {

Tensor parse_blocks(BlockFormat format, const Json& rows);
Json blocks_to_json(const Tensor& tensor);  // It has a format, and elements.

}  // namespace gradc
