#include "tensor_io/csv_text_heading.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <unordered_set>

#include <cctype>
#include <map>
#include <optional>
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/csv_heading.h"

namespace gradc {
namespace {

constexpr size_t kRowsSampled = 100;
constexpr size_t kCellsSampled = size_t{1} << 16;

using Words = std::unordered_set<std::string_view>;

// Spaces are in most text, so they part cells only where nothing else does.
std::string likely_delimiters(std::string_view text) {
  const char detected = detect_delimiter(text);
  if (text.starts_with("sep=")) return {detected};
  return detected == ' ' ? ";\t|, " : ";\t|,";
}

// Calls `visit` with each of the first rows, and the reader after it.
template <class Visit>
void sample_rows(CsvReader reader, const Visit& visit) {
  CsvRecord row;
  try {
    for (size_t rows = 0, cells = 0; rows < kRowsSampled && (rows < 3 || cells < kCellsSampled) && reader.next(row);
         ++rows) {
      cells += row.cells.size();
      visit(row, reader);
    }
  } catch (const Error&) {
    return;  // The delimiter may be the wrong one. If it is right, reading the rows will fail again.
  }
}

TableBody body_below(const CsvRecord& heading, const CsvReader& reader) {
  TableBody body{reader, {}, count_unnamed(heading)};
  std::ranges::transform(heading.cells, std::back_inserter(body.headings), unescaped);
  // R's write.table has no cell above the row names.
  CsvRecord row;
  const bool may_be_from_r = heading.starts_quoted || reader.delimiter() == ' ' || reader.delimiter() == '\t';
  if (may_be_from_r && CsvReader(reader).next(row) && CsvSpan(row).end == heading.cells.size() + 1) {
    body.headings.insert(body.headings.begin(), "");
    body.index_columns = 1;
  }
  return body;
}

// As numpy.savetxt writes a heading, unless the # is part of a name.
void drop_comment_mark(CsvRecord& row, const Words& names) {
  std::string_view& first = row.cells[0];
  if (!first.starts_with('#') || names.contains(first)) return;
  first.remove_prefix(std::min(first.find_first_not_of("# "), first.size()));
}

bool is_value(std::string_view cell) { return cell.empty() || parse_csv_number(cell) || marks_missing_value(cell); }

// The first row that is no title, under the delimiter that gives the most rows one width.
TableBody body_below_titles(std::string_view text) {
  size_t most_rows = 0;  // Of more than one cell.
  char delimiter = likely_delimiters(text)[0];
  for (const char tried : likely_delimiters(text)) {
    std::map<size_t, size_t> rows_by_width;
    sample_rows({text, tried}, [&](const CsvRecord& row, const CsvReader&) {
      const size_t rows = row.cells.size() > 1 ? ++rows_by_width[row.cells.size()] : 0;
      if (rows > most_rows) std::tie(most_rows, delimiter) = std::pair(rows, tried);
    });
  }
  std::optional<TableBody> body;
  sample_rows({text, delimiter}, [&](const CsvRecord& row, const CsvReader& after) {
    const bool is_title = most_rows > 0 && CsvSpan(row).end == 1;
    if (!body && !is_title) body = body_below(row, after);
  });
  if (!body) fail("it has no heading");
  return *body;
}

// Apart from case, one letter is wrong, added or left out, or two are swapped. Short words all look alike.
bool is_one_slip_from(std::string_view word, std::string_view other) {
  const auto is_same = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  if (word.size() < 3) return false;
  while (!word.empty() && !other.empty() && is_same(word.front(), other.front())) {
    word.remove_prefix(1);
    other.remove_prefix(1);
  }
  while (!word.empty() && !other.empty() && is_same(word.back(), other.back())) {
    word.remove_suffix(1);
    other.remove_suffix(1);
  }
  const bool is_swap = word.size() == 2 && other.size() == 2 && word[0] == other[1] && word[1] == other[0];
  return is_swap || std::max(word.size(), other.size()) <= 1;
}

// With no heading to look for, the first row is one if it holds no value.
TableBody body_of_categories(std::string_view text, const TableOptions& options) {
  const Categories& categories = options.columns.categories;
  const Words known(categories.begin(), categories.end());
  const auto is_category = [&](std::string_view cell) { return known.contains(unescaped(cell)); };
  char delimiter = text.starts_with("sep=") ? detect_delimiter(text) : ';';
  int64_t most = 0;
  for (const char tried : likely_delimiters(text)) {
    int64_t found = 0;
    sample_rows({text, tried}, [&](const CsvRecord& row, const CsvReader&) {
      found += std::ranges::any_of(row.cells, is_category) ? 1 : 0;
    });
    if (found > most) std::tie(most, delimiter) = std::pair(found, tried);
  }
  CsvReader start(text, delimiter);
  const auto has_mark = [](const std::string& name) { return name.starts_with('#'); };
  if (std::ranges::any_of(categories, has_mark)) start.set_comments(CsvReader::Comments::WithSpace);
  CsvReader after = start;
  CsvRecord first;
  if (!after.next(first)) fail("it has no rows");
  if (options.header == true) return body_below(first, after);
  const auto is_data = [&](std::string_view cell) { return !cell.empty() && (is_category(cell) || is_value(cell)); };
  if (std::ranges::any_of(first.cells, is_data) || first.cells.back().empty()) return {start};
  for (const std::string_view cell : first.cells) {
    const auto near =
        std::ranges::find_if(categories, [&](const std::string& name) { return is_one_slip_from(cell, name); });
    if (near == categories.end()) continue;
    if (options.header == false) return {start};
    fail(
        "line {}: {} is ambiguous between a heading and a misspelt category, {}: for a heading, give {}\"header\": "
        "true",
        first.line, in_quotes(cell), in_quotes(*near), hint("{} or ", Option::Header));
  }
  return body_below(first, after);
}

TableBody body_with_gaps(std::string_view text, const TableOptions& options) {
  const CsvReader start(text, detect_delimiter(text));
  CsvReader after = start;
  CsvRecord first;
  CsvRecord second;
  // The first row of values may have no number in it, which the search for numbers would take for a title.
  if (after.next(first) && CsvReader(after).next(second) && second.cells.size() == first.cells.size()) {
    const auto index = std::min(count_unnamed(first), first.cells.size());
    if (std::ranges::none_of(std::span(first.cells).subspan(index), is_value) &&
        std::ranges::all_of(std::span(second.cells).subspan(index), is_value)) {
      return body_below(first, after);
    }
  }
  const auto find = [&](CsvReader reader) {
    reader.read_missing_as_nan();
    return find_table_start(reader, options);
  };
  TableStart found = find(start);
  TableBody body{found.has_decimal_commas ? CsvReader(text, ';') : start};
  if (found.has_decimal_commas) found = find(body.reader);
  body.index_columns = found.index_columns;
  if (found.heading && !found.may_be_remark) {
    std::ranges::transform(found.heading->cells, std::back_inserter(body.headings), unescaped);
  }
  for (CsvReader ahead = body.reader; ahead.next(first) && first.line < found.first_row.line;) body.reader = ahead;
  return body;
}

}  // namespace

TableBody find_named_heading(std::string_view text, const std::vector<std::string>& names) {
  const Words wanted(names.begin(), names.end());
  std::pair<size_t, size_t> best;  // The names found, and the width, since a title may be one of the names.
  std::optional<std::pair<CsvRecord, CsvReader>> heading;
  for (const CsvReader::Comments comments : {CsvReader::Comments::All, CsvReader::Comments::None}) {
    for (const char delimiter : likely_delimiters(text)) {
      const bool is_last_resort = comments == CsvReader::Comments::None || delimiter == ' ';
      const size_t to_beat = is_last_resort ? best.first : 0;
      CsvReader reader(text, delimiter);
      reader.set_comments(comments);
      sample_rows(reader, [&](CsvRecord row, const CsvReader& after) {
        drop_comment_mark(row, wanted);
        if (delimiter == ' ' && row.cells.size() > 1 && row.cells[0].empty() && !row.starts_quoted) {
          row.cells.erase(row.cells.begin());
        }
        Words found;
        for (const std::string_view cell : row.cells) {
          if (const auto name = wanted.find(unescaped(cell)); name != wanted.end()) found.insert(*name);
        }
        // A later row that is wider may be data, with a name in its text.
        const bool is_below_title = heading && CsvSpan(heading->first).count() == 1;
        const std::pair score(found.size(), CsvSpan(row).count());
        if (score.first <= to_beat || (score.first == best.first && !is_below_title) || score <= best) return;
        best = score;
        heading.emplace(std::move(row), after);
      });
    }
  }
  return heading ? body_below(heading->first, heading->second) : body_below_titles(text);
}

TableBody find_table_body(std::string_view text, const TableOptions& options) {
  const ColumnChoice& choice = options.columns;
  std::vector<std::string> names = choice.picked;
  names.insert(names.end(), choice.omitted.begin(), choice.omitted.end());
  for (const auto& column : choice.categories_by_heading) names.push_back(column.first);
  if (names.empty()) return choice.has_categories() ? body_of_categories(text, options) : body_with_gaps(text, options);

  TableBody body = find_named_heading(text, names);
  const Words wanted(names.begin(), names.end());
  const auto is_wanted = [&](const std::string& heading) { return wanted.contains(heading); };
  const auto is_numeric = [](const std::string& heading) { return parse_csv_number(heading).has_value(); };
  if (std::ranges::any_of(body.headings, is_wanted) || options.header == true) return body;
  if (options.header == false && choice.picked.size() == body.headings.size()) {
    return {CsvReader(text, body.reader.delimiter()), choice.picked};
  }
  if (std::ranges::none_of(body.headings, is_numeric)) return body;
  fail("it has no heading, so it has no column {}{}", in_quotes(names[0]),
       choice.picked.size() == body.headings.size()
           ? fmt::format(": if its columns are just those, in order, give {}\"header\": false",
                         hint("{} or ", Option::NoHeader))
           : "");
}

}  // namespace gradc
