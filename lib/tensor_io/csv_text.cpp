#include "tensor_io/csv_text.h"

#include <algorithm>
#include <array>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr int kLinesSampled = 200;
constexpr int64_t kMaxCells = int64_t{1} << 27;
constexpr size_t kMaxColumns = size_t{1} << 24;
constexpr std::string_view kDelimiters = ";\t|, ";  // A later one may also stand inside the cells of an earlier one.
constexpr std::array<std::string_view, 5> kBlanks = {" ", "\t", "\u00a0", "\u202f", "\ufeff"};

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_line_end(char letter) { return letter == '\n' || letter == '\r'; }

std::string_view trim(std::string_view text) {
  if (!text.empty() && is_digit(text.back()) && (is_digit(text[0]) || text[0] == '-')) return text;
  for (size_t before = kNone; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

// A spreadsheet's, in any language: #N/A, #DIV/0!, #NAME?, #WERT!, or #### for a number that is too wide. They are
// cells, though they start as a comment does. So is the heading #.
bool starts_with_error_value(std::string_view text) {
  constexpr std::array<std::string_view, 4> kUnmarked = {"#NV", "#YOK", "#HIÁNYZIK", "#GETTING_DATA"};
  const std::string_view word = text.substr(0, text.find_first_of(";\t|, \r\n"));
  if (word.find_first_not_of('#') == kNone) {
    const std::string_view rest = trim(text.substr(word.size(), text.find_first_of("\r\n") - word.size()));
    if (rest.empty()) return word.size() > 1;
    return rest.find_first_of(";|,") == 0 ||
           (word.size() > 1 && (is_digit(rest[0]) || rest[0] == '-' || rest[0] == '#'));
  }
  const auto is_lower = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  const bool is_marked = word.ends_with('!') || word.ends_with('?') || word.find('/') != kNone;
  return std::ranges::count(kUnmarked, word) > 0 ||
         (word.size() > 3 && is_marked && !is_digit(word[1]) && std::ranges::none_of(word, is_lower));
}

// As R's write.table parts a heading or a row name from the next cell, which may have a decimal comma.
bool has_space_after_quotes(std::string_view line, bool is_numbers) {
  const size_t close = line.starts_with('"') ? line.find('"', 1) : kNone;
  if (close == kNone || close + 2 >= line.size() || line[close + 1] != ' ') return false;
  const char next = line[close + 2];
  return next == '"' || (is_numbers && (is_digit(next) || next == '-'));
}

// The rank in kDelimiters of the first that stands outside quotes, or kNone.
size_t delimiter_rank(std::string_view line) {
  size_t rank = kNone;
  bool quoted = false;
  char last = ',';  // Not counting blanks.
  line = trim(line);
  for (size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    const bool is_blank = letter == ' ' || letter == '\t';
    quoted ^= letter == '"';
    if (!quoted && !(is_blank && (last == ',' || line.substr(i + 1).starts_with(',')))) {
      rank = std::min(rank, kDelimiters.find(letter));
    }
    if (!is_blank) last = letter;
  }
  return rank;
}

}  // namespace

CsvSpan::CsvSpan(const CsvRecord& record) : end(record.cells.size()) {
  while (end > 1 && record.cells[end - 1].empty()) --end;
  while (first + 1 < end && record.cells[first].empty()) ++first;
}

bool CsvReader::next(CsvRecord& record) {
  record.blank_line_above = record.empty_row_above = 0;
  record.comment_above = {};
  while (!rest_.empty()) {
    if (read_line(record) == Line::Cells) return true;
  }
  return false;
}

bool CsvReader::next_line(CsvRecord& record) {
  while (!rest_.empty()) {
    if (read_line(record) != Line::Comment) return true;
  }
  return false;
}

bool CsvReader::is_at_comment() const {
  if (rest_.starts_with("sep=")) return comments_ == Comments::All || line_ == 1;
  if (!rest_.starts_with('#') || comments_ == Comments::None) return false;
  return comments_ == Comments::All ? !starts_with_error_value(rest_) : rest_.starts_with("# ");
}

CsvReader::Line CsvReader::read_line(CsvRecord& record) {
  record.line = line_;
  record.cells.clear();
  skip_blanks();
  const bool is_comment = is_at_comment();
  if (is_comment) {
    record.comment_above = rest_.substr(0, rest_.find_first_of("\r\n"));
    rest_.remove_prefix(record.comment_above.size());
  }
  record.starts_quoted = rest_.starts_with('"');
  record.quoted_cells = 0;
  bool has_text = false;
  while (true) {
    if (record.cells.size() == kMaxColumns) fail("row {} is past the limit of {} columns", record.line, kMaxColumns);
    record.quoted_cells += rest_.starts_with('"') ? 1 : 0;
    record.cells.push_back(trim(rest_.starts_with('"') ? quoted_cell() : plain_cell()));
    if (reads_missing_as_nan_ && marks_missing_value(record.cells.back())) record.cells.back() = "nan";
    has_text |= !record.cells.back().empty();
    skip_blanks();
    if (rest_.empty() || is_line_end(rest_[0])) break;
    if (delimiter_ != ' ') rest_.remove_prefix(1);
    skip_blanks();
  }
  end_line();
  cells_ += std::ssize(record.cells);
  check_cell_count(cells_);
  // In one column, "" is how writers tell a missing value from a blank row.
  if (has_text || (record.starts_quoted && record.cells.size() == 1)) return Line::Cells;
  int64_t& first_of_kind = record.cells.size() > 1 ? record.empty_row_above : record.blank_line_above;
  if (first_of_kind == 0 && !is_comment) first_of_kind = record.line;
  return is_comment ? Line::Comment : Line::Empty;
}

std::string_view CsvReader::quoted_cell() {
  size_t close = rest_.find('"', 1);
  while (close != kNone && rest_.substr(close).starts_with("\"\"")) close = rest_.find('"', close + 2);
  if (close == kNone) fail("row {}: a quote is never closed", line_);
  const std::string_view whole = rest_;
  const std::string_view inside = rest_.substr(1, close - 1);
  line_ += std::count(inside.begin(), inside.end(), '\n');
  rest_.remove_prefix(close + 1);
  // With text after its closing quote, the quotes were part of the cell.
  return trim(plain_cell()).empty() ? inside : whole.substr(0, whole.size() - rest_.size());
}

std::string_view CsvReader::plain_cell() {
  const auto* end = std::find_if(rest_.begin(), rest_.end(), [this](char letter) {
    return letter == delimiter_ || is_line_end(letter) || (delimiter_ == ' ' && letter == '\t');
  });
  const std::string_view cell(rest_.begin(), end);
  rest_.remove_prefix(cell.size());
  return cell;
}

void CsvReader::skip_blanks() {
  while (rest_.starts_with(' ') || (rest_.starts_with('\t') && delimiter_ != '\t')) rest_.remove_prefix(1);
}

void CsvReader::end_line() {
  // Python's csv module doubles the carriage return in a file that Windows opened as text.
  if (rest_.starts_with("\r\r\n")) rest_.remove_prefix(1);
  rest_.remove_prefix(std::min<size_t>(rest_.starts_with("\r\n") ? 2 : 1, rest_.size()));
  ++line_;
}

void check_cell_count(int64_t cells) {
  if (cells > kMaxCells) fail("it is past the limit of {} cells: save it as .npy", kMaxCells);
}

std::string unescaped(std::string_view cell) {
  std::string text;
  for (size_t i = 0; i < cell.size(); i += cell.substr(i).starts_with("\"\"") ? 2 : 1) text += cell[i];
  return text;
}

bool marks_missing_value(std::string_view cell) {
  constexpr std::array<std::string_view, 9> kMarks = {"NA", "N/A", "n/a", "NULL", "null", "None", "?", "-", "<NA>"};
  return (cell.starts_with('#') && starts_with_error_value(cell)) || cell.starts_with("Err:") ||
         std::ranges::count(kMarks, cell) > 0;
}

std::string place_of_cell(int64_t line, size_t column, std::string_view heading) {
  return fmt::format("line {}, column {}{}", line, column + 1, heading.empty() ? "" : " (" + in_quotes(heading) + ")");
}

char detect_delimiter(std::string_view text) {
  if (text.starts_with("sep=") && text.size() > 4 && !is_line_end(text[4])) return text[4];
  // Rows of numbers outrank the others, since a title may hold any punctuation.
  std::optional<size_t> in_numbers;
  size_t in_text = kNone;
  for (int sampled = 0; sampled < kLinesSampled && !text.empty(); ++sampled) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(std::min(text.find_first_not_of("\r\n", line.size()), text.size()));
    if (line.starts_with('#')) continue;
    const bool is_numbers = std::any_of(line.begin(), line.end(), is_digit) &&
                            line.find_first_not_of("0123456789+-.eE\"';\t|, NnAaIiFf") == kNone &&
                            line.find_first_of("0123456789Nn") < line.find_first_of("eEAaFf");
    if (has_space_after_quotes(line, is_numbers)) return ' ';
    if (is_numbers) {
      in_numbers = std::min(in_numbers.value_or(kNone), delimiter_rank(line));
    } else {
      in_text = std::min(in_text, delimiter_rank(line));
    }
  }
  const size_t rank = in_numbers.value_or(in_text);
  return rank == kNone ? ';' : kDelimiters[rank];  // In one column, ';' leaves the commas of a title alone.
}

}  // namespace gradc
