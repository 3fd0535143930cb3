#include "tensor_io/csv.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "support/encoding.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/csv_heading.h"
#include "tensor_io/csv_text.h"
#include "tensor_io/format.h"

namespace gradc {
namespace {

// "1.234", and not "0.123" or "1234.567".
bool may_be_thousands(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_of("0123456789."), cell.size()));
  const size_t point = cell.find_first_not_of("0123456789");
  return point >= 1 && point <= 3 && cell[0] != '0' && cell.size() == point + 4 &&
         cell.find_first_not_of("0123456789", point + 1) == std::string_view::npos;
}

class TableParser {
 public:
  // `reader` stands after the first row.
  TableParser(const CsvReader& reader, TableStart start)
      : reader_(reader), start_(std::move(start)), columns_(start_.first_row) {
    // Columns at either edge with no heading and no values are margins.
    columns_.first = std::max(columns_.first, start_.index_columns);
    if (!start_.heading) return;
    columns_.first = start_.index_columns;
    columns_.end = std::max(columns_.end, CsvSpan(*start_.heading).end);
  }

  HeadedTensor parse() {
    // The first pass checks and counts, so that the tensor is made once, at its size.
    int64_t rows = 0;
    for_each_row([&] {
      if (rows++ > 0) check_no_gap(record_, start_.first_row.cells.size());
      check_width();
      check_index();
      check_comment();
    });
    check_comment();  // One below the last row.
    const auto fill = [&](DType dtype) {
      Tensor values(dtype, {rows, static_cast<int64_t>(columns_.count())});
      int64_t filled = 0;
      for_each_row([&] {
        for (size_t column = columns_.first; column < columns_.end; ++column) values.set(filled++, number_at(column));
      });
      return values;
    };
    HeadedTensor table{fill(DType::F64), headings()};
    if (all_integers_ && has_huge_value_) table.values = fill(DType::I64);
    check_decimal_marks();
    return table;
  }

 private:
  struct Sighting {
    int64_t line;
    size_t column;
    std::string_view cell;

    std::string text() const { return fmt::format("{} in row {}, column {}", in_quotes(cell), line, column + 1); }
  };

  template <class Visit>
  void for_each_row(const Visit& visit) {
    CsvReader reader = reader_;
    record_ = start_.first_row;
    do {
      visit();
    } while (reader.next(record_));
  }

  std::vector<std::string> headings() const {
    // A spreadsheet pads a title with empty cells.
    if (!start_.heading || (columns_.count() > 1 && CsvSpan(*start_.heading).count() == 1)) return {};
    std::vector<std::string> names;
    for (size_t column = columns_.first; column < columns_.end; ++column) {
      names.push_back(std::string(start_.may_be_remark ? kRemarkMark : "") + printable(start_.heading->cells[column]));
    }
    const bool has_repeats = std::set(names.begin(), names.end()).size() < names.size();
    for (size_t i = 0; has_repeats && start_.upper_heading && i < names.size(); ++i) {
      names[i] = printable(start_.upper_heading->cells[columns_.first + i]) + " " + names[i];
    }
    return names;
  }

  void check_width() const {
    const CsvRecord& first_row = start_.first_row;
    const CsvSpan used(record_);
    if (used.first < columns_.first && !start_.heading && start_.index_columns == 0) {
      fail_cell(first_row.line, used.first, "", if_heading_hint());
    }
    if (used.end > columns_.end && first_row.cells.size() > columns_.end) fail_cell(first_row.line, columns_.end, "");
    if (used.end <= columns_.end && record_.cells.size() >= columns_.end) return;
    for (size_t column = used.first; column < used.end; ++column) {
      const std::string_view cell = record_.cells[column];
      if (column >= start_.index_columns && !parse_csv_number(cell)) fail_cell(record_.line, column, cell);
    }
    fail("row {} has {} column{}, but row {} has {}", record_.line, used.end, used.end == 1 ? "" : "s", first_row.line,
         columns_.end);
  }

  // Integers, dates and names label rows. Fractions are more likely a feature whose heading was lost.
  void check_index() const {
    for (size_t column = 0; column < start_.index_columns && !record_.starts_quoted; ++column) {
      const std::optional<CsvNumber> number = parse_csv_number(record_.cells[column]);
      if (!number || number->value.real == std::trunc(number->value.real)) continue;
      fail("row {}, column {}: the column has no heading, and {} is no row index; name the column or remove it",
           record_.line, column + 1, in_quotes(record_.cells[column]));
    }
  }

  // A row's name may start with #.
  void check_comment() const {
    const std::string_view comment = record_.comment_above;
    if (start_.index_columns == 0 || !comment.starts_with('#') || comment.starts_with("# ")) return;
    const std::string text = "_" + std::string(comment);
    CsvRecord row;
    if (comment.find('"') != comment.npos || !CsvReader(text, reader_.delimiter()).next(row)) return;
    if (row.cells.size() < columns_.end || !parse_csv_number(row.cells[columns_.first])) return;
    fail(
        "the line {} is ambiguous between a comment and a row whose name starts with #: save the table with no index "
        "or with quoted names, or put a space after the # of a comment",
        in_quotes(comment));
  }

  Scalar number_at(size_t column) {
    const std::string_view cell = record_.cells[column];
    const std::optional<CsvNumber> number = parse_csv_number(cell);
    if (!number) fail_cell(record_.line, column, cell);
    all_integers_ &= number->is_integer;
    has_huge_value_ |= std::fabs(number->value.real) >= 0x1p53;
    if (number->decimal_mark != 0) {
      has_sure_point_ |= reader_.delimiter() != ';' || (number->decimal_mark == '.' && !may_be_thousands(cell));
      auto& first = number->decimal_mark == '.' ? point_ : number->may_be_grouped ? doubtful_comma_ : comma_;
      if (!first) first = Sighting{record_.line, column, cell};
    }
    return number->value;
  }

  void check_decimal_marks() const {
    const size_t width = start_.first_row.cells.size();
    if (const auto& comma = comma_ ? comma_ : doubtful_comma_; comma && point_) {
      fail("the decimal mark is ambiguous between {} and {}: save it with one mark and no thousands separators",
           point_->text(), comma->text());
    }
    // Semicolons come from the countries that write thousands with a point.
    if (point_ && !has_sure_point_ && width > 1) {
      fail(
          "{} is ambiguous between semicolons, since its point may mark decimals or thousands: save it with commas "
          "between the cells, or with no thousands separators",
          point_->text());
    }
    if (doubtful_comma_ && !comma_ && (reader_.delimiter() != ';' || width == 1)) {
      fail(
          "{} is ambiguous, since its comma may mark decimals or thousands: save it with a decimal point and no "
          "thousands separators",
          doubtful_comma_->text());
    }
  }

  CsvReader reader_;
  TableStart start_;
  CsvSpan columns_;
  CsvRecord record_;
  bool all_integers_ = true;
  bool has_huge_value_ = false;
  bool has_sure_point_ = false;
  std::optional<Sighting> point_;  // The first cell with each kind of decimal mark.
  std::optional<Sighting> comma_;
  std::optional<Sighting> doubtful_comma_;
};

Contents open_csv(const FileBytes& bytes) {
  return {.members = {{"", [=] { return decode_table(bytes, {}).values; }}}, .has_names = false, .text = bytes};
}

}  // namespace

// No bytes prove a table, but another format's magic outranks the suffix.
const TensorFormat kCsvFormat{"CSV", {".csv"}, [](std::string_view) { return false; }, open_csv};

HeadedTensor decode_table(const FileBytes& bytes, const TableOptions& options) {
  const std::string text = to_utf8(bytes.text());
  CsvReader reader(text, detect_delimiter(text));
  TableStart start = find_table_start(reader, options);
  if (start.has_decimal_commas) {
    reader = CsvReader(text, ';');
    start = find_table_start(reader, options);
  }
  return TableParser(reader, std::move(start)).parse();
}

}  // namespace gradc
