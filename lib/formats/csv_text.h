// A CSV file's text as records of cells.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace gradc {

struct CsvRecord {
  int64_t line = 0;
  std::vector<std::string_view> cells;  // Without their quotes and the spaces around them.
};

// Splits at `delimiter`, where ' ' stands for any run of blanks. Skips blank rows and lines that start with '#'.
class CsvReader {
 public:
  CsvReader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  bool next(CsvRecord& record);  // Fails past the limit on cells.

 private:
  bool read_line(CsvRecord& record);
  std::string_view quoted_cell();
  std::string_view plain_cell();
  void skip_blanks();
  void end_line();

  std::string_view rest_;
  char delimiter_;
  int64_t line_ = 1;
  int64_t cells_ = 0;  // Those of skipped rows too, since they also take time.
};

// The delimiter that the first rows use, or that a "sep=" line names.
char detect_delimiter(std::string_view text);

}  // namespace gradc
