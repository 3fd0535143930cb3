// Refuses a flag's whole number that is out of range.
#pragma once

#include <optional>
#include <string_view>

#include "support/error.h"
#include "tensor/shape.h"

namespace gradc::cli {

inline void require_between(std::string_view flag, int64_t value, int64_t lowest, int64_t highest) {
  if (value < lowest || value > highest) fail("{} takes {} to {}, not {}", flag, lowest, highest, value);
}

inline void require_at_least(std::string_view flag, std::optional<int64_t> value, int64_t lowest) {
  if (value && *value < lowest) fail("{} takes {} or more, not {}", flag, lowest, *value);
  if (value && *value > kMaxElements) fail("{} takes at most 2^40, not {}", flag, *value);
}

}  // namespace gradc::cli
