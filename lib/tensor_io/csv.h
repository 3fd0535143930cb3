// A table of numbers, as spreadsheets and scripts save one. A row that might be data is never skipped, and a missing
// value is never a zero.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/files.h"
#include "tensor/tensor.h"

namespace gradc {

struct TableOptions {
  std::optional<bool> header{};  // Whether the first row is a heading, where the file leaves that open.
  bool wants_column = false;     // Of any length, so that rows such as "1,5" are ambiguous.
};

struct HeadedTensor {
  Tensor values;  // [rows, columns] of f64, or of i64 where all are integers and f64 would round one.
  std::vector<std::string> headings{};  // One for each column, or none.
};

// Errors give the row and the column.
HeadedTensor decode_table(const FileBytes& bytes, const TableOptions& options);

}  // namespace gradc
