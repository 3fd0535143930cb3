// What a tensor says of any table that gives its values.
#pragma once

#include <optional>

namespace gradc {

struct TableLayout {
  std::optional<bool> header{};  // Whether the first row is a heading.
};

}  // namespace gradc
