// A table of numbers, as spreadsheets and scripts save one. Titles and a header above the numbers are skipped; a row
// that might be data is never skipped, and a missing value is never a zero.
#pragma once

#include "support/files.h"
#include "tensor/tensor.h"

namespace gradc {

// [rows, columns] of f64, or of i64 where all are integers and f64 would round one. Errors give the row and column.
// Where the caller `wants_column` of any length, rows such as "1,5" are ambiguous.
Tensor decode_csv(const FileBytes& bytes, bool wants_column = false);

}  // namespace gradc
