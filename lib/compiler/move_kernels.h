// The frame of the passes that put a whole kernel into those that read its result.
#pragma once

#include <functional>
#include <vector>

#include "compiler/virtual_buffers.h"
#include "graph/graph.h"

namespace gradc::compiler {

// Is given a kernel and the numbers of all that need its one result. Says whether it has put the kernel into them.
using MoveKernel = std::function<bool(const Kernel& kernel, const std::vector<size_t>& readers)>;

// Drops each kernel that `move` has put into its readers.
void move_into_readers(FusedKernels& fused, const Program& program, const MoveKernel& move);

std::vector<NodeId> nodes_of_both(const Kernel& first, const Kernel& second);

}  // namespace gradc::compiler
