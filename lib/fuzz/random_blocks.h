// Seeded weights in blocks. Random bytes alone would not do, since their scales may be anything, even NaN.
#pragma once

#include <cstdint>

#include "tensor/tensor.h"

namespace gradc::fuzz {

// The elements lie around zero, and within about `reach` of it.
Tensor random_blocks(BlockFormat format, const Shape& shape, double reach, uint64_t seed);

}  // namespace gradc::fuzz
