#include "model/table_file.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <unordered_map>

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
  HeadedTensor plain{table.values, unmarked(table.headings)};
  const std::vector<std::string> names = unmarked(wanted);
  const std::set words(names.begin(), names.end());
  if (plain.headings.size() != names.size() || words.size() != names.size() ||
      words != std::set(plain.headings.begin(), plain.headings.end())) {
    return;
  }
  match_headings(plain, names);
  table = {plain.values, wanted};
}

}  // namespace

HeadedTensor read_table(const source::File& file, const std::string& name, const TableOptions& options) {
  const TensorFile opened = open_tensor_file(file.path, file.key.value_or(name));
  if (!opened.text()) return {opened.pick(name, file.key)};
  return within(printable(file.path.native()), [&] { return decode_table(*opened.text(), options); });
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
  table = {ordered, wanted};
}

}  // namespace gradc
