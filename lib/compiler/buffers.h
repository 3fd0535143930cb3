// Gives each stored node a buffer, and turns the program's commits into kernels that run last.
//
// Where a map makes a slot's next value and nothing else needs it, that map moves to the end and writes the slot in
// place. Any other next value is computed into the arena, and copied.
#pragma once

#include "compiler/virtual_buffers.h"
#include "device/plan.h"

namespace gradc {

// Before fusion: drops commits that change nothing, and copies the results that a commit would overwrite.
void isolate_commits(Program& program);

Plan assign_buffers(Program program, FusedKernels fused);

// A plan with a buffer for each slot that the program uses, and nothing else.
Plan plan_slots(Program program);

}  // namespace gradc
