// Drops dead nodes and aliases, shares common subexpressions, and applies identities that change no bit:
//
//   transpose(transpose(x * 1)) + x   ->   x + x
//
// Afterwards only a Fill can be empty, so no kernel meets an empty axis. What Node::recomputes keeps apart stays so.
#pragma once

#include "graph/graph.h"

namespace gradc {

Program simplify(const Program& program);

}  // namespace gradc
