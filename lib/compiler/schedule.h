// Puts kernels into waves. On a target that overlaps kernels, each runs in the first wave after those it depends on,
// so that there are as few barriers as the graph's depth allows. Commits wait for every other kernel.
#pragma once

#include "device/plan.h"
#include "device/target.h"

namespace gradc {

void schedule(Plan& plan, const Target& target);

}  // namespace gradc
