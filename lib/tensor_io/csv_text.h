// A CSV file's text as records of cells.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <string>
#include "tensor/dtype.h"

namespace gradc {

struct CsvRecord {
  int64_t line = 0;
  std::vector<std::string_view> cells;  // Without their quotes and the spaces around them.
  bool starts_quoted = false;
  size_t quoted_cells = 0;
  // What was skipped since the record before: the line of the first of each kind, or 0.
  int64_t blank_line_above = 0;
  int64_t empty_row_above = 0;       // Delimiters alone.
  std::string_view comment_above{};  // The last, with its #.
};

// The columns from a record's first cell that is not empty to its last.
struct CsvSpan {
  explicit CsvSpan(const CsvRecord& record);
  size_t count() const { return end - first; }

  size_t first = 0;
  size_t end = 0;
};

// Splits at `delimiter`, where ' ' stands for any run of blanks. Skips empty rows, and comments, which start with '#'.
class CsvReader {
 public:
  CsvReader(std::string_view text, char delimiter)
      : rest_(text), delimiter_(delimiter), is_named_(text.starts_with("sep=")) {}

  // Which of the lines that start with '#' are comments.
  enum class Comments : uint8_t { All, WithSpace, None };

  bool next(CsvRecord& record);       // Fails past the limit on cells.
  bool next_line(CsvRecord& record);  // As `next`, but it skips only comments.
  void set_comments(Comments comments) { comments_ = comments; }
  void read_missing_as_nan() { reads_missing_as_nan_ = true; }  // NA and its like, but not an empty cell.
  char delimiter() const { return delimiter_; }
  bool has_guessed_commas() const { return delimiter_ == ',' && !is_named_; }

 private:
  enum class Line : uint8_t { Cells, Empty, Comment };

  Line read_line(CsvRecord& record);
  bool is_at_comment() const;
  std::string_view quoted_cell();
  std::string_view plain_cell();
  void skip_blanks();
  void end_line();

  std::string_view rest_;
  char delimiter_;
  bool is_named_;
  Comments comments_ = Comments::All;
  bool reads_missing_as_nan_ = false;
  int64_t line_ = 1;
  int64_t cells_ = 0;  // Those of skipped rows too, since they also take time.
};

void check_cell_count(int64_t cells);

std::string unescaped(std::string_view cell);  // With one quote for each pair.

// NA, null and their like, or a spreadsheet's error value.
bool marks_missing_value(std::string_view cell);

// "line 7, column 2 ('age')". The heading may be empty.
std::string place_of_cell(int64_t line, size_t column, std::string_view heading);

// The delimiter that the first rows use, or that a "sep=" line names.
char detect_delimiter(std::string_view text);

// The number in a cell of a CSV file, in the spellings of many countries.
struct CsvNumber {
  Scalar value;
  bool is_integer = false;      // Written as one.
  char decimal_mark = 0;        // '.', ',' or none.
  bool may_be_grouped = false;  // "1,234" is also a thousand and more.
};

std::optional<CsvNumber> parse_csv_number(std::string_view cell);

}  // namespace gradc
