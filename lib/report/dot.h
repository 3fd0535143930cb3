// A plan as a Graphviz graph: a box for each kernel, an oval for each tensor that goes in or comes out, and an edge for
// each value passed.
#pragma once

#include <string>

#include "compiler/plan.h"

namespace gradc {

// A plan for a device that has no kernels is drawn with a box for each primitive.
std::string format_dot(const Plan& plan, bool has_kernels);

}  // namespace gradc
