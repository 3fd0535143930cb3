// Does a long reduction in stages:
//
//   sum(x[1000000])   ->   sum(sum(x as [125, 8000], the last axis))
//
// That gives every core or workgroup a row, keeps a sum from stalling at 2^24, and bounds a shader's loops. The stages
// depend on the target and the shape alone, so the result does not change with the number of threads.
#pragma once

#include "device/target.h"
#include "graph/graph.h"

namespace gradc {

void split_reductions(Program& program, const Target& target);

}  // namespace gradc
