// Groups a program's nodes into kernels:
//
//   h = relu(linear(x, w, b)); y = softmax(h)   ->   a contraction with an epilogue, and a row kernel
//
// Roots are taken in order, and each tries to join the kernels that it reads from. A join holds if the roots can be
// lowered together and no kernel would have to move past one that reads it.
#pragma once

#include "compiler/virtual_buffers.h"
#include "device/target.h"

namespace gradc {

// Adds nodes for the results of a kernel that nothing reads but that it writes all the same.
FusedKernels fuse(Program& program, const Target& target, bool fusing);

}  // namespace gradc
