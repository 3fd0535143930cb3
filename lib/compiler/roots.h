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

// Whether this node is a product that the target lets read through padding of zeros. Every target lets a depthwise
// convolution, which has a batch and one column.
inline bool takes_guards(const Target& target, const Node& node) {
  const auto* product = node.as<prim::Contract>();
  if (product == nullptr) return false;
  const bool is_depthwise = product->batch_axes == 1 && product->depth_axes > 1 && node.shape.size() > 3 &&
                            node.shape.front() > 1 && node.shape.back() == 1;
  return target.guards_in_contractions || is_depthwise;
}

}  // namespace gradc::compiler
