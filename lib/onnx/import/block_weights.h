// Repacking a file's quantised matrices into block formats, which products and `take` decode as they load. So such a
// matrix is never written out as floats.
#pragma once

#include <optional>

#include "onnx/import/translation.h"

namespace gradc::onnx {

constexpr int64_t kRepackedBlock = 32;  // In elements, for every format used here.

// Where a matrix's numbers lie in a stored tensor. The strides count numbers, several of which may share a byte.
struct MatrixLayout {
  Argument tensor = absent();
  int bits = 0;  // Of an integer, or 0 for floats.
  bool is_signed = false;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

// Each element is (code - zero) * scale, with a scale and a zero for each `block` elements along a row. The caller
// has checked the tensors' sizes.
struct QuantisedMatrix {
  int64_t rows;
  int64_t columns;
  int64_t block;
  MatrixLayout codes;
  MatrixLayout scales;
  MatrixLayout zeros;
  DType dtype;             // Of the elements.
  bool is_centred = true;  // With no zeros, whether the zero is the middle code rather than the lowest.
};

// Adds the matrix as a param in blocks, and returns that. Its rows are padded to whole blocks. Adds
// nothing unless its tensors are stored in the file, and a format holds it exactly.
std::optional<Argument> add_in_blocks(Translation& t, const QuantisedMatrix& matrix);

}  // namespace gradc::onnx
