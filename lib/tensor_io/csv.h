// A table of numbers, as spreadsheets and scripts save one. A row that might be data is never skipped, and a missing
// value is never a zero.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "support/files.h"
#include "tensor/tensor.h"

namespace gradc {

using Categories = std::vector<std::string>;

// Which columns to take, and what their cells may hold besides numbers.
struct ColumnChoice {
  std::vector<std::string> picked{};  // By heading, in this order. With none, all that are not omitted.
  std::vector<std::string> omitted{};
  bool omitted_may_be_absent = false;  // As labels are from new data.
  Categories categories{};             // Of the only column, or of each that holds one of them.
  std::map<std::string, Categories> categories_by_heading{};
  bool allows_missing = false;

  bool names_columns() const { return !picked.empty() || !omitted.empty(); }
  bool has_categories() const { return !categories.empty() || !categories_by_heading.empty(); }
  bool is_plain() const { return !names_columns() && !has_categories() && !allows_missing; }
};

struct TableOptions {
  std::optional<bool> header{};  // Whether the first row is a heading, where the file leaves that open.
  bool wants_column = false;     // Of any length, so that rows such as "1,5" are ambiguous.
  ColumnChoice columns{};
};

struct HeadedTensor {
  struct Column {
    size_t position;  // In the file, from 0.
    bool has_categories = false;
  };

  Tensor values;  // [rows, columns] of f64, or of i64 where all are integers and f64 would round one.
  std::vector<std::string> headings{};  // One for each column, or none.
  // These are empty unless the values come from text.
  std::vector<Column> columns{};
  std::vector<int64_t> lines{};  // Where each row starts.

  std::string place_of(int64_t element) const;  // "line 7, column 2 ('age')"
};

// Errors give the row and the column.
HeadedTensor decode_table(const FileBytes& bytes, const TableOptions& options);

// The cells of the row that holds the most of `expected`.
std::vector<std::string> table_headings(const FileBytes& bytes, const std::vector<std::string>& expected);

}  // namespace gradc
