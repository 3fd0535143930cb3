// Tensor files as tables, whose columns may have headings.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <optional>
#include <span>
#include "model/model.h"
#include "tensor_io/csv.h"

namespace gradc {

// The columns that a model was trained on, by input.
using Headings = std::map<std::string, std::vector<std::string>>;

// As read_tensor. Only a CSV has headings.
HeadedTensor read_table(const source::File& file, const std::string& name, const TableOptions& options);

// Fails on the first cell of a table from text that `dtype` cannot hold.
void check_cells_fit(const HeadedTensor& table, DType dtype);

// A value that is not finite, as a message can place it.
struct NonFiniteValue {
  std::string text;  // "inf at line 7, column 2 ('age')"
  bool is_missing;   // It is a NaN that the tensor allows, so it may well be harmless.
};

// The likeliest to do harm in these rows. Only a table from text has lines, so in any other it names the row.
std::optional<NonFiniteValue> find_non_finite_value(const HeadedTensor& table, std::span<const int64_t> rows,
                                                    bool allows_missing);

// Puts the columns in the order of `wanted`. Where either side has no headings, they stay as they are.
void match_headings(HeadedTensor& table, const std::vector<std::string>& wanted);

}  // namespace gradc
