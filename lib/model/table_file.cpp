#include "model/table_file.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <unordered_map>

#include <cmath>
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/csv_heading.h"
#include "tensor_io/tensor_file.h"

namespace gradc {
namespace {

bool may_be_remark(const std::vector<std::string>& headings) {
  return std::ranges::all_of(headings, [](const std::string& heading) { return heading.starts_with(kRemarkMark); });
}

std::vector<std::string> unmarked(std::vector<std::string> headings) {
  if (!may_be_remark(headings)) return headings;
  for (std::string& heading : headings) heading.erase(0, kRemarkMark.size());
  return headings;
}

// Words that may be a remark are a heading where the other side has the same ones.
void match_remark(HeadedTensor& table, const std::vector<std::string>& wanted) {
  HeadedTensor plain = table;
  plain.headings = unmarked(table.headings);
  const std::vector<std::string> names = unmarked(wanted);
  const std::set words(names.begin(), names.end());
  if (plain.headings.size() != names.size() || words.size() != names.size() ||
      words != std::set(plain.headings.begin(), plain.headings.end())) {
    return;
  }
  match_headings(plain, names);
  table = std::move(plain);
  table.headings = wanted;
}

}  // namespace

HeadedTensor read_table(const source::File& file, const std::string& name, const TableOptions& options) {
  const TensorFile opened = open_tensor_file(file.path, file.key.value_or(name));
  if (!opened.text()) return {opened.pick(name, file.key)};
  return within(printable(file.path.native()), [&] { return decode_table(*opened.text(), options); });
}

void check_cells_fit(const HeadedTensor& table, DType dtype) {
  for (int64_t i = 0; !table.lines.empty() && i < table.values.size(); ++i) {
    const Scalar value = table.values.at(i);
    if (fits_exactly(value, dtype) && !(std::isfinite(value.real) && std::isinf(value.cast_to(dtype).real))) continue;
    fail("{}: {} cannot hold {}", table.place_of(i), name_of(dtype),
         std::isnan(value.real) ? "a missing value" : format_scalar(table.values.dtype(), value));
  }
}

std::optional<NonFiniteValue> find_non_finite_value(const HeadedTensor& table, std::span<const int64_t> rows,
                                                    bool allows_missing) {
  const Tensor& values = table.values;
  if (!is_float(values.dtype()) || values.size() == 0) return std::nullopt;
  const int64_t width = values.size() / (table.lines.empty() ? values.shape()[0] : std::ssize(table.lines));
  std::optional<int64_t> nan;
  std::optional<int64_t> infinity;
  for (const int64_t row : rows) {
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      const double value = values.at(i).real;
      if (std::isfinite(value)) continue;
      std::optional<int64_t>& first = std::isnan(value) ? nan : infinity;
      first = std::min(first.value_or(i), i);
    }
  }
  const bool takes_nan = nan && !(allows_missing && infinity);
  const std::optional<int64_t> found = takes_nan ? nan : infinity;
  if (!found) return std::nullopt;
  const bool is_missing = takes_nan && allows_missing;
  return NonFiniteValue{
      fmt::format("{} at {}", is_missing ? "a missing value" : format_scalar(values.dtype(), values.at(*found)),
                  table.lines.empty() ? fmt::format("row {}, element {}", *found / width, *found % width)
                                      : table.place_of(*found)),
      is_missing};
}

void match_headings(HeadedTensor& table, const std::vector<std::string>& wanted) {
  if (table.headings.empty() || wanted.empty() || table.headings == wanted) return;
  if (may_be_remark(table.headings) || may_be_remark(wanted)) return match_remark(table, wanted);
  std::unordered_map<std::string_view, size_t> unmatched;
  for (const std::string& heading : table.headings) {
    if (unmatched.emplace(heading, unmatched.size()).second) continue;
    fail("two columns are headed {}, so they cannot be matched to those of the training data", in_quotes(heading));
  }
  std::vector<size_t> order;
  for (const std::string& heading : wanted) {
    const auto column = unmatched.extract(heading);
    if (!column) {
      fail("it has no column {}{}, which the training data has: columns are matched by heading", in_quotes(heading),
           suggestion(heading, {table.headings.begin(), table.headings.end()}));
    }
    order.push_back(column.mapped());
  }
  for (const std::string& heading : table.headings) {
    if (unmatched.contains(heading)) fail("it has a column {}, which the training data lacks", in_quotes(heading));
  }

  Tensor ordered(table.values.dtype(), table.values.shape());
  const auto size = static_cast<size_t>(size_of(ordered.dtype()));
  for (size_t row = 0; row < ordered.bytes().size(); row += size * order.size()) {
    for (size_t column = 0; column < order.size(); ++column) {
      std::memcpy(&ordered.mutable_bytes()[row + column * size], &table.values.bytes()[row + order[column] * size],
                  size);
    }
  }
  std::vector<HeadedTensor::Column> columns;
  for (size_t i = 0; i < table.columns.size(); ++i) columns.push_back(table.columns[order[i]]);
  table = {ordered, wanted, std::move(columns), std::move(table.lines)};
}

}  // namespace gradc
