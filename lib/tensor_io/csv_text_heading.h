// The heading of a table whose rows may hold text or gaps, so that the first row of numbers cannot show where it ends.
#pragma once

#include <string>
#include <vector>

#include "tensor_io/csv.h"
#include "tensor_io/csv_text.h"

namespace gradc {

struct TableBody {
  CsvReader reader;                     // It stands before the first row.
  std::vector<std::string> headings{};  // One for each cell of a row, or none.
  size_t index_columns = 0;
};

// The row that holds the most of `names`, under the delimiter that shows the most. Where no row holds any, it is the
// first that is no title. The reader is over `text`.
TableBody find_named_heading(std::string_view text, const std::vector<std::string>& names);

TableBody find_table_body(std::string_view text, const TableOptions& options);

}  // namespace gradc
