// Proves a plan safe from its kernels' accesses and its offsets alone. It shares no logic with the scheduler or the
// memory planner and ignores the lifetimes that they recorded: it plays the kernels in order, and tracks which value
// holds each byte of the arena.
#pragma once

#include "device/plan.h"
#include "device/target.h"

namespace gradc {

// Throws a system failure on an access outside its buffer, a buffer outside its block, a read of a value that is not
// there, or two kernels in one wave that need a barrier between them. Takes O(n log n).
void verify_plan(const Plan& plan, const Target& target);

}  // namespace gradc
