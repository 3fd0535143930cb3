#include "tensor_io/csv_writer.h"

#include <algorithm>
#include <array>

#include "support/text.h"

namespace gradc {
namespace {

// Spreadsheets in East Asian locales take the full-width signs too.
constexpr std::array<std::string_view, 10> kFormulaStarts = {"=", "+", "-", "@", "\t", "\r", "＝", "＋", "－", "＠"};

bool is_negative_number(std::string_view text) {
  return text.size() > 1 && text[0] == '-' && text.back() != '.' && std::ranges::count(text, '.') <= 1 &&
         text.find_first_not_of("0123456789.", 1) == std::string_view::npos;
}

std::string text_cell(std::string_view text) {
  const std::string_view start = text.substr(std::min(text.find_first_not_of(" \n"), text.size()));
  const bool is_formula = !is_negative_number(text) && std::ranges::any_of(kFormulaStarts, [&](std::string_view sign) {
    return start.starts_with(sign);
  });
  std::string cell = is_formula ? "'" : "";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  // Any of these is a delimiter or a comment to some reader.
  const bool needs_quotes = text.empty() || text.find_first_of(",;|\t\r\n\"# ") != std::string_view::npos;
  return needs_quotes ? '"' + cell + '"' : cell;
}

std::string value_cell(const ColumnGroup& group, int64_t row, size_t column) {
  const Scalar value = group.values.at(row * std::ssize(group.headings) + static_cast<int64_t>(column));
  const Categories* names = group.categories.empty() ? nullptr : group.categories[column];
  const bool is_index = names != nullptr && fits_exactly(value, DType::I32) && value.real >= 0 &&
                        value.real < static_cast<double>(names->size());
  return is_index ? text_cell((*names)[static_cast<size_t>(value.real)]) : format_scalar(group.values.dtype(), value);
}

}  // namespace

std::string format_csv(const std::vector<ColumnGroup>& groups) {
  std::vector<std::string> cells;
  for (const ColumnGroup& group : groups) std::ranges::transform(group.headings, std::back_inserter(cells), text_cell);
  std::string text = join(cells, ",") + "\n";
  for (int64_t row = 0; row < groups.front().values.shape()[0]; ++row) {
    cells.clear();
    for (const ColumnGroup& group : groups) {
      for (size_t column = 0; column < group.headings.size(); ++column) cells.push_back(value_cell(group, row, column));
    }
    text += join(cells, ",") + "\n";
  }
  return text;
}

}  // namespace gradc
