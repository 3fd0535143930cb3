// The IDX format of MNIST and its kin: two zero bytes, a type, a rank, then big-endian sizes and values.
#pragma once

#include "support/files.h"
#include "tensor/tensor.h"

namespace gradc {

bool looks_like_idx(std::string_view bytes);
Tensor decode_idx(const FileBytes& bytes);

}  // namespace gradc
