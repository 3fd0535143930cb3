#include "tensor_io/csv_heading.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <unordered_set>
#include <utility>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr size_t kMostHeadingCells = size_t{1} << 24;  // A file with more is text throughout.
// These may head a column, but are no units below a heading.
constexpr std::array<std::string_view, 7> kMissingWords = {"missing", "Missing", "MISSING", "unknown",
                                                           "Unknown", "na",      "."};
constexpr std::string_view kDigits = "0123456789";

bool is_number(std::string_view cell) { return parse_csv_number(cell).has_value(); }
bool is_digits(std::string_view cell) { return !cell.empty() && cell.find_first_not_of(kDigits) == cell.npos; }
bool is_missing(std::string_view cell) { return cell.starts_with('#') || marks_missing_value(cell); }

// One column's "", which among the titles is a blank row.
bool is_empty_cell(const CsvRecord& record) { return record.cells.size() == 1 && record.cells[0].empty(); }

bool has_numbers_from(const CsvRecord& record, size_t first) {
  const auto cells = std::span(record.cells).subspan(first);
  return !is_empty_cell(record) &&
         std::ranges::all_of(cells, [](auto cell) { return cell.empty() || is_number(cell); }) &&
         !std::ranges::all_of(cells, &std::string_view::empty);
}

[[noreturn]] void fail_first_text(const CsvRecord& record, std::string_view advice = "") {
  const auto cell = std::ranges::find_if_not(record.cells, is_number);
  fail_cell(record.line, cell - record.cells.begin(), *cell, advice);
}

// Where the first digit stands that is not the end of a name, as those of "x1" and "col_2" are.
size_t find_bare_digit(std::string_view cell) {
  constexpr std::string_view kFullWidthDigits = "０１２３４５６７８９";
  for (size_t i = 0; i < 10; ++i) {
    if (cell.starts_with(kFullWidthDigits.substr(3 * i, 3))) return 0;
  }
  const size_t digit = cell.find_first_of(kDigits);
  if (digit == 0 || digit == cell.npos) return digit;
  return std::string_view(" $(+-.<=>~").find(cell[digit - 1]) != cell.npos ? digit : cell.npos;
}

// Whether a row with text in it could be data with a slip, rather than a title or a heading.
bool may_be_data(const CsvRecord& record, size_t data_columns) {
  const std::vector<std::string_view>& cells = record.cells;
  const auto is_absent = [](std::string_view cell) { return cell.empty() || is_missing(cell); };
  if (std::ranges::all_of(cells, is_absent) || is_number(cells[0])) return true;
  if (data_columns == 1 && cells.size() == 1) {
    const size_t digit = find_bare_digit(cells[0]);
    return digit != std::string_view::npos && digit == cells[0].find_first_not_of("$(+-.<=>~") &&
           cells[0].find(' ') == std::string_view::npos;
  }
  return CsvSpan(record).count() >= data_columns && std::ranges::any_of(cells, is_number);
}

bool counts_from(const CsvRecord& record, int64_t first) {
  const CsvSpan used(record);
  return std::ranges::all_of(std::span(record.cells).subspan(used.first, used.count()),
                             [&](std::string_view cell) { return cell == std::to_string(first++); });
}

bool repeats_a_cell(std::span<const std::string_view> cells) {
  return std::unordered_set(cells.begin(), cells.end()).size() < cells.size();
}

class StartFinder {
 public:
  StartFinder(CsvReader& reader, const TableOptions& options) : reader_(reader), options_(options) {}

  TableStart find() {
    skip_to_numbers();
    if (has_heading() ? is_second_heading() : is_numbered_heading()) {
      if (has_heading()) upper_ = above_;
      above_ = row_;
      is_above_heading_ = true;
      if (!reader_.next(row_)) fail("it has no rows below its heading");
    }
    if (has_decimal_commas()) return {.has_decimal_commas = true};
    if (is_above_short() && has_row_names()) above_->cells.insert(above_->cells.begin(), "");
    const bool is_headed = has_heading() || is_above_heading_;
    if (is_headed && above_->cells.size() != row_.cells.size()) {
      fail("row {} has {} cells, but the heading has {}", row_.line, row_.cells.size(), above_->cells.size());
    }
    // With no header, the text above a gap is a title, and a gap below a comment belongs to that.
    const bool is_gap_above_table = above_ ? options_.header == false || !is_headed : !row_.comment_above.empty();
    if (!is_gap_above_table && !options_.columns.allows_missing) check_no_gap(row_, row_.cells.size());
    if (!is_headed) return has_quoted_names() ? TableStart{.first_row = row_, .index_columns = 1} : below_comment();
    if (upper_ && upper_->cells.size() != row_.cells.size()) upper_.reset();
    return {row_, above_, count_unnamed(*above_), upper_};
  }

 private:
  // numpy.savetxt writes a heading as a comment, in any delimiter. Unless that is the table's own, and no space, any
  // remark of the right length would pass for one.
  TableStart below_comment() const {
    const char own = reader_.delimiter();
    for (const char delimiter : {own == ' ' ? ',' : own, ',', ';', ' '}) {
      if (const std::optional<CsvRecord> heading = heading_in_comment(delimiter))
        return {.first_row = row_, .heading = heading, .may_be_remark = delimiter != own || own == ' '};
    }
    return {row_};
  }

  std::optional<CsvRecord> heading_in_comment(char delimiter) const {
    const std::string_view comment = row_.comment_above;
    if (!comment.starts_with('#') || comment.find('"') != comment.npos) return std::nullopt;
    CsvRecord heading;
    const bool fits = CsvReader(comment.substr(1), delimiter).next(heading) &&
                      CsvSpan(heading).count() == row_.cells.size() && heading.cells.size() == row_.cells.size() &&
                      CsvSpan(row_).count() == row_.cells.size();
    return fits && std::ranges::none_of(heading.cells, is_number) ? std::optional(heading) : std::nullopt;
  }

  bool has_heading() const {
    if (!above_ || above_->cells.size() != row_.cells.size()) return false;
    const CsvSpan named(*above_);
    return named.count() + 1 >= CsvSpan(row_).count() || (named.first > 0 && named.end >= CsvSpan(row_).end);
  }

  // R's write.table has no cell above the row names.
  bool is_above_short() const {
    return above_ && above_->line + 1 == row_.line && above_->cells.size() + 1 == CsvSpan(row_).end &&
           CsvSpan(*above_).count() == above_->cells.size() && !row_.cells[0].empty();
  }

  // A row index may be text, such as dates.
  bool is_data() const {
    if (above_ && above_->cells.size() == row_.cells.size()) return has_numbers_from(row_, count_unnamed(*above_));
    const bool may_have_names = is_above_short() && (above_->cells.size() > 1 || above_->starts_quoted);
    return has_numbers_from(row_, may_have_names ? 1 : 0);
  }

  void skip_to_numbers() {
    std::optional<CsvRecord> first_mixed;  // Of the rows with both numbers and text since the last with only text.
    std::optional<CsvRecord> ruler;        // A line of # with no text above it.
    bool above_follows_text = false;
    for (size_t passed = 0; passed <= kMostHeadingCells && reader_.next(row_); passed += row_.cells.size()) {
      if (is_data()) {
        if (ruler && !above_ && row_.cells.size() == 1) fail_first_text(*ruler);
        return check_rows_above(first_mixed, above_follows_text);
      }
      if (!above_ && row_.cells.size() == 1 && row_.cells[0].starts_with("##")) {
        ruler = row_;
        continue;
      }
      // An index alone is a row of missing values, or the name that pandas gives an index below a heading of two rows.
      if (above_ && above_->cells.size() == row_.cells.size() && CsvSpan(row_).end <= count_unnamed(*above_)) {
        fail_cell(row_.line, CsvSpan(row_).end, "", ", or remove the row");
      }
      const bool is_mixed = std::ranges::any_of(row_.cells, is_number) || may_be_data(row_, 1);
      // Two rows that start with numbers are data, whatever follows them.
      if (first_mixed && is_number(first_mixed->cells[0]) && is_number(row_.cells[0])) fail_first_text(*first_mixed);
      if (!is_mixed) first_mixed.reset();
      if (is_mixed && !first_mixed) first_mixed = row_;
      above_follows_text = above_ && above_->line + 1 == row_.line && !is_empty_cell(*above_);
      upper_ = std::exchange(above_, row_);
    }
    if (first_mixed) fail_first_text(*first_mixed);
    if (above_) fail("it has no row of numbers; row {} starts with {}", above_->line, in_quotes(above_->cells[0]));
    fail("it has no rows");
  }

  void check_rows_above(const std::optional<CsvRecord>& first_mixed, bool above_follows_text) const {
    if (!above_) return;
    const bool is_first = !above_follows_text && (!first_mixed || first_mixed->line == above_->line);
    if (is_first && options_.header == true) return;
    const size_t width = CsvSpan(row_).count();
    for (const auto& row : {first_mixed, above_}) {
      if (row && may_be_data(*row, width)) fail_first_text(*row, is_first ? if_heading_hint() : "");
    }
    // In one column, "about 3" between a heading and the numbers is one of them.
    if (above_follows_text && row_.cells.size() == 1 && above_->line + 1 == row_.line &&
        find_bare_digit(above_->cells[0]) != std::string_view::npos) {
      fail_first_text(*above_);
    }
    if (above_follows_text && upper_->cells.size() == row_.cells.size() && has_heading()) check_text_below_text();
  }

  // Two rows of text, both as wide as the table: a title or units with a heading, or a heading and bad values.
  void check_text_below_text() const {
    const auto is_no_value = [](std::string_view cell) {
      return cell.empty() || is_missing(cell) || std::ranges::count(kMissingWords, cell) > 0;
    };
    if (std::ranges::all_of(above_->cells, is_no_value)) fail_first_text(*above_);
    if (row_.cells.size() > 1 || is_empty_cell(*above_) || options_.header == false) return;
    fail(
        "row {}: {} is ambiguous between a value that is not a number and a heading below a title: write nan for a "
        "missing value{}",
        above_->line, in_quotes(above_->cells[0]),
        hint(", or give {} to skip all text above the numbers", Option::NoHeader));
  }

  template <class Test>
  bool all_later_rows(const Test& test) const {
    CsvReader reader = reader_;
    for (CsvRecord row; reader.next(row);) {
      if (!test(row)) return false;
    }
    return true;
  }

  // How many of the first row's integers stand above a column that has no other, and 0 if it has any other number.
  size_t count_lone_integers() const {
    const CsvSpan used(row_);
    std::vector<size_t> columns;
    for (size_t column = used.first; column < used.end; ++column) {
      if (!is_digits(row_.cells[column])) return 0;
      columns.push_back(column);
    }
    all_later_rows([&](const CsvRecord& row) {
      std::erase_if(columns, [&](size_t column) {
        const auto number = column < row.cells.size() ? parse_csv_number(row.cells[column]) : std::nullopt;
        return !number || number->is_integer;
      });
      return !columns.empty();
    });
    return columns.size();
  }

  // What is left of pandas' 0, 1, 2 when columns are dropped or moved. It writes every float with a point, whereas in
  // other files one column may well start with a whole number.
  bool may_be_column_numbers() const {
    const CsvSpan used(row_);
    const auto cells = std::span(row_.cells).subspan(used.first, used.count());
    const size_t lone = cells.size() > 1 ? count_lone_integers() : 0;
    if (lone == 0 || repeats_a_cell(cells)) return false;
    int64_t rows = 0;
    const bool has_more_rows = !all_later_rows([&](const CsvRecord&) { return ++rows < 2; });
    const bool counts = counts_from(row_, parse_csv_number(cells[0]).value_or(CsvNumber{}).value.integer);
    return lone == cells.size() || (has_more_rows && (lone > 1 || counts));
  }

  // The second level of pandas' columns may be numbers. It has no row name, and the first level repeats itself.
  bool is_second_heading() const {
    CsvRecord next;
    if (!CsvReader(reader_).next(next)) return false;
    const bool lacks_name = count_unnamed(*above_) > 0 && row_.cells[0].empty() && !next.cells[0].empty();
    const auto names = std::span(above_->cells).first(CsvSpan(*above_).end).subspan(CsvSpan(*above_).first);
    const bool is_level =
        std::ranges::count(names, "") == 0 && repeats_a_cell(names) && count_lone_integers() == names.size();
    if (!lacks_name && !is_level) return false;
    if (options_.header) return *options_.header;
    fail("row {} is ambiguous between data and the second row of a heading{}", row_.line,
         hint(": give {} or {}", Option::Header, Option::NoHeader));
  }

  // R quotes its row names and no number, with col.names=FALSE too. It quotes factors as well, but those repeat.
  bool has_quoted_names() const {
    std::unordered_set<std::string_view> names;
    bool counts = true;
    const auto has_name = [&](const CsvRecord& row) {
      counts = counts && row.cells[0] == std::to_string(names.size() + 1);
      return row.starts_quoted && row.quoted_cells == 1 && CsvSpan(row).count() > 1 && is_digits(row.cells[0]) &&
             names.insert(row.cells[0]).second;
    };
    if (!has_name(row_) || !all_later_rows(has_name)) return false;
    if (counts || options_.header == false) return counts;
    fail(
        "its first column, the only one in quotes, is ambiguous between R's row names and data: save it with "
        "row.names=FALSE{}",
        hint(", or give {} if it is data", Option::NoHeader));
  }

  // pandas heads unnamed columns 0, 1, 2, and a spreadsheet may head them with years.
  bool is_numbered_heading() const {
    const bool counts = counts_from(row_, 0);
    if (options_.header) return *options_.header && (counts || !is_above_short());
    CsvRecord next;
    if (!CsvReader(reader_).next(next) || (above_ && above_->starts_quoted && is_above_short())) return false;
    if (counts && row_.cells[0].empty() && !next.cells[0].empty()) return true;

    const std::string_view first = row_.cells[CsvSpan(row_).first];
    const bool is_wide = CsvSpan(row_).count() > 1;
    const bool is_years =
        is_wide && first.size() == 4 && is_digits(first) && counts_from(row_, parse_csv_number(first)->value.integer);
    const bool is_quoted_alone =
        row_.quoted_cells == row_.cells.size() && next.quoted_cells < next.cells.size() &&
        std::ranges::all_of(row_.cells, [](auto cell) { return cell.empty() || is_digits(cell); });
    // A column of integers may well start with 0. One that pandas wrote as floats has no other integer.
    const auto has_no_integer = [](const CsvRecord& row) {
      const std::optional<CsvNumber> number = parse_csv_number(row.cells[CsvSpan(row).first]);
      return !number || !number->is_integer;
    };
    if (is_years || is_quoted_alone || may_be_column_numbers() ||
        (counts && (is_wide || all_later_rows(has_no_integer)))) {
      fail(
          "row {} is ambiguous between data and a heading of numbers, as pandas writes for unnamed columns: give "
          "{}\"header\" beside \"file\"",
          row_.line, hint("{} or {}, or ", Option::Header, Option::NoHeader));
    }
    return false;
  }

  // Whether rows such as "1,5" are one number each.
  bool has_decimal_commas() const {
    const bool has_one_heading = above_ && above_->cells.size() == 1;
    if (!reader_.has_guessed_commas() || (above_ && above_->cells.size() == 2)) return false;
    int64_t split_rows = 0;
    bool looks_like_fractions = false;
    const auto is_one_number = [&](const CsvRecord& row) {
      const std::string_view whole = row.cells[0];
      if (row.cells.size() == 1) return whole.find('.') == whole.npos;
      const std::string_view fraction = row.cells[1];
      if (row.cells.size() > 2 || whole.empty() || fraction.data() != whole.data() + whole.size() + 1) return false;
      ++split_rows;
      looks_like_fractions |= (fraction.size() > 1 && fraction[0] == '0') || !is_digits(fraction);
      const std::string_view joined(whole.data(), whole.size() + 1 + fraction.size());
      return joined.find('.') == joined.npos && is_number(joined);
    };
    if (!is_one_number(row_) || !all_later_rows(is_one_number) || split_rows == 0) return false;
    if (has_one_heading && (options_.header || above_->starts_quoted)) return options_.header.value_or(true);
    if (has_one_heading) {
      fail(
          "it is ambiguous between one column with decimal commas under the heading {}, and two columns under a "
          "title{}",
          in_quotes(above_->cells[0]), hint(": give {} for one, or {} for two", Option::Header, Option::NoHeader));
    }
    if (looks_like_fractions || (options_.wants_column && split_rows > 1)) {
      fail(
          "it is ambiguous between one column with decimal commas and two columns: add the first line 'sep=;' for "
          "one, or 'sep=,' for two");
    }
    return false;
  }

  bool has_row_names() const {
    if (!is_number(row_.cells[0]) || (row_.starts_quoted && row_.quoted_cells == 1 && is_digits(row_.cells[0])))
      return true;
    if (options_.header) return *options_.header;
    std::unordered_set<std::string_view> names;
    bool counts = true;
    const auto has_name = [&](const CsvRecord& row) {
      counts = counts && row.cells[0] == std::to_string(names.size() + 1);
      return is_digits(row.cells[0]) && names.insert(row.cells[0]).second;
    };
    if (!has_name(row_) || !all_later_rows(has_name)) return false;
    if (counts && above_->cells.size() > 1 && names.size() > 1) return true;
    fail(
        "row {} has one cell fewer than the rows below it, so it is ambiguous between a title and R's heading over "
        "row names{}",
        above_->line,
        hint(": give {} if the first column is row names, or {} if it is data", Option::Header, Option::NoHeader));
  }

  CsvReader& reader_;
  const TableOptions& options_;
  CsvRecord row_;
  std::optional<CsvRecord> above_;
  std::optional<CsvRecord> upper_;  // The row above that.
  bool is_above_heading_ = false;   // Though it is numbers.
};

}  // namespace

TableStart find_table_start(CsvReader& reader, const TableOptions& options) {
  return StartFinder(reader, options).find();
}

size_t count_unnamed(const CsvRecord& heading) {
  const auto named = std::ranges::find_if(heading.cells, [](std::string_view cell) {
    return !cell.empty() && !cell.starts_with("Unnamed: ") && cell != "...1";
  });
  return named == heading.cells.end() ? 0 : named - heading.cells.begin();
}

void check_row_index(const CsvRecord& row, size_t index_columns) {
  for (size_t column = 0; column < index_columns && !row.starts_quoted; ++column) {
    const std::optional<CsvNumber> number = parse_csv_number(row.cells[column]);
    if (!number || number->value.real == std::trunc(number->value.real)) continue;
    fail("row {}, column {}: the column has no heading, and {} is no row index; name the column or remove it", row.line,
         column + 1, in_quotes(row.cells[column]));
  }
}

void check_no_gap(const CsvRecord& row, size_t width) {
  if (row.empty_row_above > 0) {
    fail("row {}: every cell is empty; write nan for a missing value, or remove the row", row.empty_row_above);
  }
  if (row.blank_line_above > 0 && width == 1) {
    fail("row {}: the line is blank, which in one column is a missing value; write nan, or remove the line",
         row.blank_line_above);
  }
}

std::string if_heading_hint() { return hint("; if the row is a heading, give {}", Option::Header); }

void fail_cell(int64_t line, size_t column, std::string_view cell, std::string_view advice) {
  fail("row {}, column {}: {}{}{}", line, column + 1,
       cell.empty() ? "the cell is empty" : in_quotes(cell) + " is not a number",
       cell.empty() || is_missing(cell) ? "; write nan for a missing value" : "", advice);
}

}  // namespace gradc
