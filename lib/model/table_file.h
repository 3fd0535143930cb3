// Tensor files as tables, whose columns may have headings.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/model.h"
#include "tensor_io/csv.h"

namespace gradc {

// The columns that a model was trained on, by input.
using Headings = std::map<std::string, std::vector<std::string>>;

// As read_tensor. Only a CSV has headings.
HeadedTensor read_table(const source::File& file, const std::string& name, const TableOptions& options);

// Puts the columns in the order of `wanted`. Where either side has no headings, they stay as they are.
void match_headings(HeadedTensor& table, const std::vector<std::string>& wanted);

}  // namespace gradc
