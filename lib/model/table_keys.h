// The keys by which a tensor describes its table, to and from a TableLayout.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "model/table_layout.h"
#include "support/json.h"
#include "tensor_io/csv.h"

namespace gradc {

constexpr std::array<std::string_view, 5> kTableKeys = {"header", "columns", "categories", "missing", "standardise"};

TableLayout parse_table_keys(const Json& tensor);
void add_table_keys(const TableLayout& layout, Json& tensor);

// Headings to take, or headings to leave out, each after a '!'.
ColumnChoice choose_columns(const std::vector<std::string>& names);

// What `given` says, and for the rest what `declared` says.
ColumnChoice merged_columns(const TableLayout& given, const TableLayout& declared);

inline bool allows_missing(const TableLayout& layout) { return layout.columns && layout.columns->allows_missing; }

}  // namespace gradc
