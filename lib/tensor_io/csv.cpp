#include "tensor_io/csv.h"

#include <algorithm>
#include <set>

#include "support/encoding.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/csv_columns.h"
#include "tensor_io/csv_heading.h"
#include "tensor_io/csv_numbers.h"
#include "tensor_io/csv_text.h"
#include "tensor_io/csv_text_heading.h"
#include "tensor_io/format.h"

namespace gradc {
namespace {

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
    HeadedTensor table{{}, headings()};
    for_each_row([&] {
      if (!table.lines.empty()) check_no_gap(record_, start_.first_row.cells.size());
      table.lines.push_back(record_.line);
      check_width();
      check_row_index(record_, start_.index_columns);
      check_comment();
    });
    check_comment();  // One below the last row.
    for (size_t column = columns_.first; column < columns_.end; ++column) table.columns.push_back({column});
    TableNumbers numbers(reader_.delimiter(), start_.first_row.cells.size());
    table.values = numbers.collect({std::ssize(table.lines), std::ssize(table.columns)}, [&](Tensor& values) {
      int64_t filled = 0;
      for_each_row([&] {
        for (size_t column = columns_.first; column < columns_.end; ++column) {
          const std::optional<Scalar> number = numbers.parse(record_, column);
          if (!number) fail_cell(record_.line, column, record_.cells[column]);
          values.set(filled++, *number);
        }
      });
    });
    return table;
  }

 private:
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

  CsvReader reader_;
  TableStart start_;
  CsvSpan columns_;
  CsvRecord record_;
};

Contents open_csv(const FileBytes& bytes) {
  return {.members = {{"", [=] { return decode_table(bytes, {}).values; }}}, .has_names = false, .text = bytes};
}

}  // namespace

// No bytes prove a table, but another format's magic outranks the suffix.
const TensorFormat kCsvFormat{"CSV", {".csv"}, [](std::string_view) { return false; }, open_csv};

std::string HeadedTensor::place_of(int64_t element) const {
  const size_t column = element % columns.size();
  return place_of_cell(lines[element / columns.size()], columns[column].position,
                       headings.empty() ? "" : headings[column]);
}

std::vector<std::string> table_headings(const FileBytes& bytes, const std::vector<std::string>& expected) {
  return find_named_heading(to_utf8(bytes.text()), expected).headings;
}

HeadedTensor decode_table(const FileBytes& bytes, const TableOptions& options) {
  const std::string text = to_utf8(bytes.text());
  if (!options.columns.is_plain()) return take_columns(find_table_body(text, options), options);
  CsvReader reader(text, detect_delimiter(text));
  TableStart start = find_table_start(reader, options);
  if (start.has_decimal_commas) {
    reader = CsvReader(text, ';');
    start = find_table_start(reader, options);
  }
  return TableParser(reader, std::move(start)).parse();
}

}  // namespace gradc
