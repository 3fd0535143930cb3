// From a kernel back to the user's graph.
#pragma once

#include <vector>

#include "device/kernel.h"

namespace gradc {

// The user's nodes that a kernel computes, forward or backward, each once and in order.
std::vector<Origin> origins_of(const Kernel& kernel, const Graph& graph);

}  // namespace gradc
