#pragma once

#include "graph/views.h"

namespace gradc {

// The y for which permute(y, order) is x.
inline Value undo_permute(Value x, const Axes& order) {
  Axes back(order.size());
  for (size_t i = 0; i < order.size(); ++i) back[order[i]] = i;
  return permute(x, back);
}

}  // namespace gradc
