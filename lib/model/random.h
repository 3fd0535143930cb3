// Random tensors. Each element depends only on the seed, the tensor's name and its own index, through integer
// arithmetic and IEEE's basic operations. The values are part of the graph format, and never change.
#pragma once

#include <cstdint>
#include <string_view>

#include "model/model.h"

namespace gradc {

// Fails where the source cannot give such a tensor, as with a normal for integers or Xavier for a vector.
void check_random(const source::Random& source, DType dtype, size_t rank);

Tensor draw_random(const source::Random& source, DType dtype, const Shape& shape, uint64_t seed, std::string_view name);

}  // namespace gradc
