// The chosen columns of a table, with categories as indices and missing values as NaN.
#pragma once

#include "tensor_io/csv.h"
#include "tensor_io/csv_text_heading.h"

namespace gradc {

// Other columns may hold anything, but each row must have as many cells as the heading.
HeadedTensor take_columns(TableBody body, const TableOptions& options);

}  // namespace gradc
