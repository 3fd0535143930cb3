// Kernels that take whole tensors and have no body: scans, scatters and attention.
#pragma once

#include <vector>

#include "compiler/lower.h"

namespace gradc {

// `results` are the Result nodes of `id` that anything uses. The kernel writes them too.
Attempt<Kernel> lower_whole(const LoweringContext& context, NodeId id, const std::vector<NodeId>& results);

}  // namespace gradc
