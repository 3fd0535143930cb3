// Which axes a reshape merges or splits.
#pragma once

#include <utility>
#include <vector>

#include "graph/value.h"

namespace gradc::compiler {

// The axes of two shapes of one size, cut into the shortest runs of equal size.
inline std::vector<std::pair<Axes, Axes>> matching_runs(const Shape& from, const Shape& to) {
  std::vector<std::pair<Axes, Axes>> runs;
  for (size_t source = 0, target = 0; source < from.size() || target < to.size();) {
    auto& [sources, targets] = runs.emplace_back();
    int64_t taken = 1;
    int64_t given = 1;
    while (taken == 1 && source < from.size()) taken *= from[sources.emplace_back(source++)];
    while (taken != given || (taken == 1 && target < to.size())) {
      if (taken < given) {
        taken *= from[sources.emplace_back(source++)];
      } else {
        given *= to[targets.emplace_back(target++)];
      }
    }
  }
  return runs;
}

}  // namespace gradc::compiler
