#include "formats/csv.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>

#include "formats/csv_number.h"
#include "formats/csv_text.h"
#include "support/encoding.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr size_t kMostHeadingCells = size_t{1} << 24;  // A file with more is text throughout.
constexpr std::array<std::string_view, 9> kMissing = {"NA", "N/A", "n/a", "NULL", "null", "None", "?", "-", "<NA>"};

bool is_number(std::string_view cell) { return parse_csv_number(cell).has_value(); }
// "1.234", and not "0.123" or "1234.567".
bool may_be_thousands(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_of("0123456789."), cell.size()));
  const size_t point = cell.find_first_not_of("0123456789");
  return point >= 1 && point <= 3 && cell[0] != '0' && cell.size() == point + 4 &&
         cell.find_first_not_of("0123456789", point + 1) == std::string_view::npos;
}
bool is_missing(std::string_view cell) {
  return cell.starts_with('#') || std::find(kMissing.begin(), kMissing.end(), cell) != kMissing.end();
}

// The columns from the first cell that is not empty to the last.
struct Columns {
  size_t first = 0;
  size_t end = 0;

  explicit Columns(const CsvRecord& record) : end(record.cells.size()) {
    while (end > 1 && record.cells[end - 1].empty()) --end;
    while (first + 1 < end && record.cells[first].empty()) ++first;
  }
  size_t count() const { return end - first; }
};

[[noreturn]] void fail_cell(int64_t line, size_t column, std::string_view cell) {
  if (cell.empty()) fail("row {}, column {}: the cell is empty; write nan for a missing value", line, column + 1);
  fail("row {}, column {}: {} is not a number{}", line, column + 1, in_quotes(cell),
       is_missing(cell) ? "; write nan for a missing value" : "");
}

[[noreturn]] void fail_first_text(const CsvRecord& record) {
  const auto cell = std::find_if_not(record.cells.begin(), record.cells.end(), is_number);
  fail_cell(record.line, cell - record.cells.begin(), *cell);
}

// One column's "", which among the titles is a blank row.
bool is_empty_cell(const CsvRecord& record) { return record.cells.size() == 1 && record.cells[0].empty(); }

bool is_all_numbers(const CsvRecord& record) {
  return std::all_of(record.cells.begin(), record.cells.end(),
                     [](auto cell) { return cell.empty() || is_number(cell); });
}

// Where the first digit stands that is not the end of a name, as those of "x1" and "col_2" are.
size_t find_bare_digit(std::string_view cell) {
  constexpr std::string_view kFullWidthDigits = "０１２３４５６７８９";
  for (size_t i = 0; i < 10; ++i) {
    if (cell.starts_with(kFullWidthDigits.substr(3 * i, 3))) return 0;
  }
  const size_t digit = cell.find_first_of("0123456789");
  if (digit == 0 || digit == std::string_view::npos) return digit;
  return std::string_view(" $(+-.<=>~").find(cell[digit - 1]) != std::string_view::npos ? digit
                                                                                        : std::string_view::npos;
}

// Whether a row with text in it could be data with a slip, rather than a title or a header.
bool may_be_data(const CsvRecord& record, size_t data_columns) {
  const std::vector<std::string_view>& cells = record.cells;
  if (is_empty_cell(record) || std::all_of(cells.begin(), cells.end(), is_missing) || is_number(cells[0])) return true;
  if (data_columns == 1 && cells.size() == 1) {
    const size_t digit = find_bare_digit(cells[0]);
    return digit != std::string_view::npos && digit == cells[0].find_first_not_of("$(+-.<=>~") &&
           cells[0].find(' ') == std::string_view::npos;
  }
  return Columns(record).count() >= data_columns && std::any_of(cells.begin(), cells.end(), is_number);
}

class TableParser {
 public:
  TableParser(std::string_view text, bool wants_column)
      : delimiter_(detect_delimiter(text)), reader_(text, delimiter_), wants_column_(wants_column) {}

  Tensor parse() {
    skip_to_numbers();
    const CsvRecord first_row = record_;
    Columns columns = choose_columns();
    // The first pass checks and counts, so that the tensor is made once, at its size.
    const CsvReader after_first_row = reader_;
    int64_t rows = 0;
    do {
      check_width(first_row, columns);
      if (has_row_numbers_) check_row_number(rows);
      ++rows;
    } while (reader_.next(record_));
    if (has_row_numbers_) ++columns.first;

    const auto fill = [&](DType dtype) {
      reader_ = after_first_row;
      record_ = first_row;
      Tensor table(dtype, {rows, static_cast<int64_t>(columns.count())});
      for (int64_t filled = 0; filled < table.size(); reader_.next(record_)) {
        for (size_t column = columns.first; column < columns.end; ++column) table.set(filled++, number_at(column));
      }
      return table;
    };
    Tensor table = fill(DType::F64);
    if (all_integers_ && has_huge_value_) table = fill(DType::I64);
    check_decimal_marks();
    may_be_one_column_ |= wants_column_ && !header_ && rows > 1;
    if (delimiter_ == ',' && first_row.cells.size() == 2 && all_integers_ && may_be_one_column_) {
      fail(
          "it is ambiguous between two columns of integers and one column with decimal commas: head both columns, or "
          "use a decimal point");
    }
    return table;
  }

 private:
  struct Sighting {
    int64_t line;
    size_t column;
    std::string_view cell;

    std::string text() const { return fmt::format("{} in row {}, column {}", in_quotes(cell), line, column + 1); }
  };

  // Leaves the first row of numbers in `record_`, and the header, if any, in `header_`.
  void skip_to_numbers() {
    std::optional<CsvRecord> first_mixed;  // Of the rows with both numbers and text since the last with only text.
    std::optional<CsvRecord> last;
    bool last_follows_text = false;
    for (size_t passed = 0; passed <= kMostHeadingCells && reader_.next(record_); passed += record_.cells.size()) {
      if (is_all_numbers(record_) && !is_empty_cell(record_)) {
        const size_t width = Columns(record_).count();
        for (const auto& row : {first_mixed, last}) {
          if (row && may_be_data(*row, width)) fail_first_text(*row);
        }
        // In one column, "about 3" between a heading and the numbers is one of them.
        if (last_follows_text && record_.cells.size() == 1 &&
            find_bare_digit(last->cells[0]) != std::string_view::npos && last->line + 1 == record_.line) {
          fail_first_text(*last);
        }
        if (last && last->cells.size() == record_.cells.size() && Columns(*last).count() + 1 >= width) header_ = last;
        may_be_one_column_ = last && last->cells.size() == 1;
        return;
      }
      const bool is_mixed =
          std::any_of(record_.cells.begin(), record_.cells.end(), is_number) || may_be_data(record_, 1);
      // Two rows that start with numbers are data, whatever follows them.
      if (first_mixed && is_number(first_mixed->cells[0]) && is_number(record_.cells[0])) fail_first_text(*first_mixed);
      if (!is_mixed) first_mixed.reset();
      if (is_mixed && !first_mixed) first_mixed = record_;
      last_follows_text = last && last->line + 1 == record_.line && !is_empty_cell(*last);
      last = record_;
    }
    if (first_mixed) fail_first_text(*first_mixed);
    if (last) fail("it has no row of numbers; row {} starts with {}", last->line, in_quotes(last->cells[0]));
    fail("it has no rows");
  }

  // Columns at either edge with no heading and no values are margins.
  Columns choose_columns() {
    Columns columns(record_);
    if (!header_) return columns;
    const Columns named(*header_);
    has_row_numbers_ = named.first == 1 && columns.first == 0 && columns.count() > 1;
    columns.first = std::min(columns.first, named.first);
    columns.end = std::max(columns.end, named.end);
    return columns;
  }

  void check_width(const CsvRecord& first_row, const Columns& columns) const {
    const Columns used(record_);
    if (used.first < columns.first) fail_cell(first_row.line, used.first, "");
    if (used.end > columns.end && first_row.cells.size() > columns.end) fail_cell(first_row.line, columns.end, "");
    if (used.end > columns.end || record_.cells.size() < columns.end) {
      if (!is_all_numbers(record_)) fail_first_text(record_);
      fail("row {} has {} column{}, but row {} has {}", record_.line, used.end, used.end == 1 ? "" : "s",
           first_row.line, columns.end);
    }
  }

  // pandas and R number their rows in a first column with no heading.
  void check_row_number(int64_t row) {
    if (row == 0) first_row_number_ = record_.cells[0] == "1" ? 1 : 0;
    if (record_.cells[0] != std::to_string(first_row_number_ + row)) {
      fail("row {}, column 1: the column has no heading, and does not count the rows; name it or remove it",
           record_.line);
    }
  }

  Scalar number_at(size_t column) {
    const std::string_view cell = record_.cells[column];
    const std::optional<CsvNumber> number = parse_csv_number(cell);
    if (!number) fail_cell(record_.line, column, cell);
    all_integers_ &= number->is_integer;
    may_be_one_column_ |= !header_ && column == 1 && cell.size() > 1 && cell[0] == '0';
    has_huge_value_ |= std::fabs(number->value.real) >= 0x1p53;
    if (number->decimal_mark != 0) {
      has_sure_point_ |= delimiter_ != ';' || (number->decimal_mark == '.' && !may_be_thousands(cell));
      auto& first = number->decimal_mark == '.' ? point_ : number->may_be_grouped ? doubtful_comma_ : comma_;
      if (!first) first = Sighting{record_.line, column, cell};
    }
    return number->value;
  }

  void check_decimal_marks() const {
    if (const auto& comma = comma_ ? comma_ : doubtful_comma_; comma && point_) {
      fail("the decimal mark is ambiguous between {} and {}: save it with one mark and no thousands separators",
           point_->text(), comma->text());
    }
    // Semicolons come from the countries that write thousands with a point.
    if (point_ && !has_sure_point_ && record_.cells.size() > 1) {
      fail(
          "{} is ambiguous between semicolons, since its point may mark decimals or thousands: save it with commas "
          "between the cells, or with no thousands separators",
          point_->text());
    }
    if (doubtful_comma_ && !comma_ && (delimiter_ != ';' || record_.cells.size() == 1)) {
      fail(
          "{} is ambiguous, since its comma may mark decimals or thousands: save it with a decimal point and no "
          "thousands separators",
          doubtful_comma_->text());
    }
  }

  char delimiter_;
  CsvReader reader_;
  bool wants_column_;
  CsvRecord record_;
  std::optional<CsvRecord> header_;
  bool has_row_numbers_ = false;
  int64_t first_row_number_ = 0;
  bool all_integers_ = true;
  bool has_huge_value_ = false;
  bool may_be_one_column_ = false;  // There is a single heading, or a row such as "1,05".
  bool has_sure_point_ = false;
  std::optional<Sighting> point_;  // The first cell with each kind of decimal mark.
  std::optional<Sighting> comma_;
  std::optional<Sighting> doubtful_comma_;
};

}  // namespace

Tensor decode_csv(const FileBytes& bytes, bool wants_column) {
  std::string text = to_utf8(bytes.text());
  if (text.ends_with('\x1a')) text.pop_back();  // The end-of-file mark of DOS.
  return TableParser(text, wants_column).parse();
}

}  // namespace gradc
