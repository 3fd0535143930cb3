// A plan as a Graphviz graph: a box for each kernel, an oval for each tensor that goes in or comes out, and an edge for
// each value passed.
#pragma once

#include <string>
#include <vector>

#include "device/plan.h"

namespace gradc {

// A plan for a device that has no kernels is drawn with a box for each primitive.
// `outputs` names the first of the plan's outputs.
std::string format_dot(const Plan& plan, const std::vector<std::string>& outputs, bool has_kernels);

}  // namespace gradc
