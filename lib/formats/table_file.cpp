#include "formats/table_file.h"

#include <cstring>
#include <unordered_map>

#include "formats/tensor_file.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {

HeadedTensor read_table(const source::File& file, const std::string& name, const TableOptions& options) {
  const TensorFile opened = open_tensor_file(file.path, file.key.value_or(name));
  if (!opened.text()) return {opened.pick(name, file.key)};
  return within(printable(file.path.native()), [&] { return decode_table(*opened.text(), options); });
}

void match_headings(HeadedTensor& table, const std::vector<std::string>& wanted) {
  if (table.headings.empty() || wanted.empty() || table.headings == wanted) return;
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
