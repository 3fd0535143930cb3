// NumPy's .npy format: a header that is a Python dictionary, then the array.
#pragma once

#include <string>

#include "support/files.h"
#include "tensor/tensor.h"

namespace gradc {

// Versions 1 to 3, in either byte order and either axis order. Pickled arrays are refused.
Tensor decode_npy(const FileBytes& bytes);

// A file is the header followed by the bytes of `values`.
struct NpyFile {
  std::string header;
  Tensor values;

  std::vector<std::span<const std::byte>> parts() const { return {std::as_bytes(std::span(header)), values.bytes()}; }
};

// NumPy has no bf16, so that becomes f32.
NpyFile encode_npy(const Tensor& tensor);

}  // namespace gradc
