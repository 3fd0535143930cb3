// What a tensor says of any table that gives its values.
#pragma once

#include <memory>
#include <optional>

namespace gradc {

struct ColumnChoice;

struct TableLayout {
  std::optional<bool> header{};                   // Whether the first row is a heading.
  std::shared_ptr<const ColumnChoice> columns{};  // Null for a plain table of numbers.
  bool standardise = false;                       // Until the graph's reader has made state and nodes of it.
};

}  // namespace gradc
