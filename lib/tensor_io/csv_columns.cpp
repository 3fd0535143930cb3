#include "tensor_io/csv_columns.h"

#include <algorithm>
#include <unordered_map>

#include <map>
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/csv_heading.h"
#include "tensor_io/csv_numbers.h"

namespace gradc {
namespace {

constexpr size_t kNamesListed = 12;

std::string listed(const std::vector<std::string>& names) {
  std::vector<std::string> shown;
  for (size_t i = 0; i < names.size() && shown.size() <= kNamesListed; ++i) {
    if (!names[i].empty()) shown.push_back(shown.size() < kNamesListed ? in_quotes(names[i]) : "...");
  }
  return join(shown, ", ");
}

class CategoryIndex {
 public:
  explicit CategoryIndex(const Categories& names) : names_(&names) {
    for (const std::string& name : names) indices_.emplace(name, indices_.size());
  }

  std::optional<int64_t> find(std::string_view cell) const {
    const auto found = cell.find('"') == std::string_view::npos ? indices_.find(cell) : indices_.find(unescaped(cell));
    return found != indices_.end() ? std::optional(found->second) : std::nullopt;
  }
  std::string advice_for(std::string_view cell) const {
    return fmt::format("{}; the categories are {}", suggestion(cell, {names_->begin(), names_->end()}),
                       listed(*names_));
  }

 private:
  const Categories* names_;
  std::unordered_map<std::string_view, int64_t> indices_;
};

class ColumnTaker {
 public:
  ColumnTaker(TableBody body, const ColumnChoice& choice)
      : body_(std::move(body)), choice_(choice), shared_(choice.categories), width_(body_.headings.size()) {
    for (size_t column = 0; column < width_; ++column) columns_by_heading_.emplace(body_.headings[column], column);
    if (CsvRecord first; width_ == 0 && CsvReader(body_.reader).next(first)) width_ = first.cells.size();
    body_.headings.resize(width_);
  }

  HeadedTensor take() {
    choose_columns();
    // Text such as #1001 or #ff0000 may start a row.
    const auto is_first = [](const Taken& column) { return column.position == 0 && column.categories == nullptr; };
    const bool starts_with_numbers = choice_.categories.empty() && std::ranges::any_of(taken_, is_first);
    body_.reader.set_comments(starts_with_numbers ? CsvReader::Comments::All : CsvReader::Comments::WithSpace);

    HeadedTensor table;
    table.lines = survey_rows();
    for (const Taken& column : taken_) {
      table.columns.push_back({column.position, column.categories != nullptr});
      if (!columns_by_heading_.empty()) table.headings.push_back(printable(body_.headings[column.position]));
    }
    TableNumbers numbers(body_.reader.delimiter(), width_);
    table.values = numbers.collect({std::ssize(table.lines), std::ssize(taken_)}, [&](Tensor& values) {
      int64_t filled = 0;
      for_each_row([&](const CsvRecord& row) {
        for (const Taken& column : taken_) values.set(filled++, value_of(row, column, numbers));
      });
    });
    return table;
  }

 private:
  struct Taken {
    size_t position;
    const CategoryIndex* categories = nullptr;
    bool has_values = false;
  };

  size_t position_of(const std::string& name) const {
    const auto [first, end] = columns_by_heading_.equal_range(name);
    if (first == end) {
      fail("it has no column {}{}; its columns are {}", in_quotes(name),
           suggestion(name, {body_.headings.begin(), body_.headings.end()}), listed(body_.headings));
    }
    if (const auto second = std::next(first); second != end) {
      fail("columns {} and {} are both headed {}: rename one", first->second + 1, second->second + 1, in_quotes(name));
    }
    return first->second;
  }

  void choose_columns() {
    for (const std::string& name : choice_.picked) taken_.push_back({position_of(name)});
    std::vector<bool> is_omitted(width_);
    for (const std::string& name : choice_.omitted) {
      if (!choice_.omitted_may_be_absent || columns_by_heading_.contains(name)) is_omitted[position_of(name)] = true;
    }
    for (size_t column = body_.index_columns; choice_.picked.empty() && column < width_; ++column) {
      if (!is_omitted[column]) taken_.push_back({column});
    }
    for (const auto& [heading, categories] : choice_.categories_by_heading) {
      if (!choice_.names_columns()) position_of(heading);
      own_.emplace(heading, CategoryIndex(categories));
    }
    for (Taken& column : taken_) {
      if (const auto own = own_.find(body_.headings[column.position]); own != own_.end())
        column.categories = &own->second;
    }
  }

  // Empty rows count only where a full one follows, since spreadsheets and editors leave them at the end.
  template <class Visit>
  void for_each_row(const Visit& visit) const {
    CsvReader reader = body_.reader;
    std::vector<int64_t> empty_rows;
    for (CsvRecord row; reader.next_line(row);) {
      const bool is_one_cell = row.cells.size() == 1;
      if (std::ranges::all_of(row.cells, &std::string_view::empty) && !(is_one_cell && row.starts_quoted)) {
        if (!is_one_cell || width_ == 1) empty_rows.push_back(row.line);
        continue;
      }
      if (row.cells[0].starts_with('#') && !row.starts_quoted && row.cells.size() < width_) continue;
      for (const int64_t line : empty_rows) visit(CsvRecord{line, std::vector<std::string_view>(width_)});
      empty_rows.clear();
      visit(row);
    }
  }

  // Checks the rows' widths, settles what each column holds, and gives the rows' lines.
  std::vector<int64_t> survey_rows() {
    size_t named = width_;
    while (!columns_by_heading_.empty() && named > 1 && body_.headings[named - 1].empty()) --named;
    std::vector<int64_t> lines;
    for_each_row([&](const CsvRecord& row) {
      if (row.cells.size() < named || CsvSpan(row).end > width_) {
        fail("line {} has {} cell{}, but {} has {}{}", row.line, row.cells.size(), row.cells.size() == 1 ? "" : "s",
             columns_by_heading_.empty() ? "the first row" : "the heading", width_,
             row.cells.size() > width_ ? ": put quotes around a cell that holds the delimiter" : "");
      }
      if (choice_.picked.empty()) check_row_index(row, body_.index_columns);
      lines.push_back(row.line);
      check_cell_count(static_cast<int64_t>(lines.size() * width_));  // A short empty row stands for a whole one.
      for (Taken& column : taken_) {
        const std::string_view cell = cell_of(row, column);
        column.has_values |= !cell.empty();
        if (!choice_.categories.empty() && shared_.find(cell)) column.categories = &shared_;
      }
    });
    if (lines.empty()) fail("it has no rows below its heading");
    // An empty column with no heading is a margin. In a table with no headings it may be missing values.
    std::erase_if(taken_, [&](const Taken& column) {
      const bool may_be_margin = !columns_by_heading_.empty() || !choice_.allows_missing;
      return may_be_margin && !column.has_values && body_.headings[column.position].empty();
    });
    if (taken_.empty()) fail("no column is left");
    if (taken_.size() == 1 && !choice_.categories.empty()) taken_[0].categories = &shared_;
    return lines;
  }

  static std::string_view cell_of(const CsvRecord& row, const Taken& column) {
    return column.position < row.cells.size() ? row.cells[column.position] : "";
  }

  Scalar value_of(const CsvRecord& row, const Taken& column, TableNumbers& numbers) const {
    const std::string_view cell = cell_of(row, column);
    if (column.categories != nullptr) {
      if (const std::optional<int64_t> index = column.categories->find(cell)) return Scalar::of_integer(*index);
    } else if (!cell.empty()) {
      if (const std::optional<Scalar> number = numbers.parse(row, column.position)) return *number;
    }
    const bool is_gap = cell.empty() || marks_missing_value(cell) || cell == "nan" || cell == "NaN";
    if (is_gap && choice_.allows_missing) return numbers.missing();

    const std::string place = place_of_cell(row.line, column.position, body_.headings[column.position]);
    if (is_gap) {
      fail("{}: {}; fill it in, or let it through with \"missing\": \"nan\" on the tensor", place,
           cell.empty() ? "the cell is empty" : in_quotes(cell) + " is a missing value");
    }
    if (column.categories != nullptr) {
      fail("{}: unknown category {}{}", place, in_quotes(unescaped(cell)), column.categories->advice_for(cell));
    }
    fail("{}: {} is not a number{}", place, in_quotes(unescaped(cell)),
         choice_.categories.empty() ? "; if the column holds text, leave it out or list its \"categories\""
                                    : " or a category" + shared_.advice_for(cell));
  }

  TableBody body_;
  const ColumnChoice& choice_;
  CategoryIndex shared_;
  std::map<std::string, CategoryIndex> own_;
  size_t width_;
  std::multimap<std::string, size_t> columns_by_heading_;  // Empty if the table has no heading.
  std::vector<Taken> taken_;
};

}  // namespace

HeadedTensor take_columns(TableBody body, const TableOptions& options) {
  return ColumnTaker(std::move(body), options.columns).take();
}

}  // namespace gradc
