// Chooses the roots: the nodes that are computed once, by one kernel, and stored if another needs them. Every other
// node is computed inside each kernel that uses it.
//
// Products, reductions and results must be roots, and so must what a product reads. So is a node that several roots
// use, unless computing it again is cheaper than loading it.
#pragma once

#include <vector>

#include "device/target.h"
#include "graph/graph.h"

namespace gradc::compiler {

// Without `fusing`, every node that does arithmetic is a root. A reshape never is one.
std::vector<bool> choose_roots(const Program& program, const Target& target, bool fusing);

// Whether a product can read through this view, which pads.
inline bool can_guard(const Target& target, const prim::View& view) {
  return target.guards_in_contractions && view.fill.real == 0;
}

}  // namespace gradc::compiler
