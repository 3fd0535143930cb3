// Bounds on the work that an op does while the graph is built, where a size in a small file could ask for any amount.
#pragma once

#include <string_view>

#include "support/error.h"

namespace gradc {

// For numbers that are worked out on the host, one for each position along an axis.
inline void require_table(int64_t entries, std::string_view what) {
  if (entries > int64_t{1} << 24) fail("a table of {} {} is past the limit of 2^24", entries, what);
}

// For a loop that adds primitives on each turn.
inline void require_unrolled(int64_t turns, std::string_view what) {
  if (turns > int64_t{1} << 14) fail("{} {} are past the limit of 2^14", turns, what);
}

}  // namespace gradc
