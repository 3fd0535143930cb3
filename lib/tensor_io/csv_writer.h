// Tensors as a CSV table, in which text stays text when a spreadsheet opens it.
#pragma once

#include <string>
#include <vector>

#include "tensor/tensor.h"
#include "tensor_io/csv.h"

namespace gradc {

// Adjacent columns, with one heading for each element of a row of `values`.
struct ColumnGroup {
  Tensor values;
  std::vector<std::string> headings{};
  std::vector<const Categories*> categories{};  // For each column, the text of its indices or null. Or empty.
};

// The groups must have the same number of rows.
std::string format_csv(const std::vector<ColumnGroup>& groups);

}  // namespace gradc
