// Where a table's numbers begin: below any titles and its heading, and to the right of any row index.
#pragma once

#include <optional>
#include <string>

#include "tensor_io/csv.h"
#include "tensor_io/csv_text.h"

namespace gradc {

// Starts each of the headings that come from a comment which may be a mere remark.
constexpr std::string_view kRemarkMark = "# ";

struct TableStart {
  CsvRecord first_row{};
  // With a cell for each of the first row's, which is empty above a row index.
  std::optional<CsvRecord> heading{};
  size_t index_columns = 0;
  std::optional<CsvRecord> upper_heading{};  // Above units, or above the second level of pandas' columns.
  // The commas are decimal marks in a single column, so nothing else here holds.
  bool has_decimal_commas = false;
  bool may_be_remark = false;  // Of the heading.
};

// Reads up to the first row of numbers. Fails where it cannot tell data from heading, and says what settles it.
TableStart find_table_start(CsvReader& reader, const TableOptions& options);

// pandas and R leave the cell above a row index empty, and name it so when they read the file and save it again.
size_t count_unnamed(const CsvRecord& heading);

// Integers, dates and names label rows. It fails on a fraction, which is more likely a feature whose heading was lost.
void check_row_index(const CsvRecord& row, size_t index_columns);

// Fails on a row of empty cells above `row`, or on a blank line where that is a missing value.
void check_no_gap(const CsvRecord& row, size_t width);

std::string if_heading_hint();
[[noreturn]] void fail_cell(int64_t line, size_t column, std::string_view cell, std::string_view advice = "");

}  // namespace gradc
