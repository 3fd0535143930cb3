// The order of dispatches, and where the barriers go.
#pragma once

#include <vector>

#include "backends/vulkan/executable.h"

namespace gradc::vulkan {

// Steps with no barrier between them.
using Batch = std::vector<Executable::Step>;

// For the kernels from `first` to `end`. Those of a wave share their barriers, unless `every_kernel_waits`: all their
// first phases go together, then all their second phases. A last phase that the next wave does not depend on joins that
// wave's first.
std::vector<Batch> batches_of(const Plan& plan, const Executable& executable, size_t first, size_t end,
                              bool every_kernel_waits);

}  // namespace gradc::vulkan
