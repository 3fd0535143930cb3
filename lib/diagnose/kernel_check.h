// Holds a device's values against what rounding allows, and finds the node inside a kernel that breaks the bound.
#pragma once

#include <optional>

#include "diagnose/fault.h"
#include "diagnose/kernel_values.h"
#include "numerics/estimate.h"

namespace gradc {

struct Deviation {
  double ulps = 0;    // Of the element with the greatest excess.
  double excess = 0;  // The greatest error over its bound. Above 1, it is not rounding.
  std::optional<WrongElement> wrong{};
};

Deviation measure(const Tensor& got, const Estimate& estimate);

// The worst element of `got`, which ought to have the bits of `want`.
WrongElement first_change(const Tensor& got, const Tensor& want);

// A kernel whose result was wrong, with what it read.
struct Suspect {
  size_t kernel = 0;
  NodeValues inputs{};
  NodeId node = kNoNode;
  WrongElement element{};
};

// Runs the kernel again, still fused, for each value inside it, and moves `node` and `element` to the first that is
// wrong.
void narrow_down(Suspect& suspect, const std::shared_ptr<Device>& device, const Plan& plan,
                 const CompileOptions& options);

// An element of a node as `device` computes it from `inputs`, if it can.
std::optional<Scalar> element_on(const std::shared_ptr<Device>& device, const Graph& graph, NodeId node,
                                 const NodeValues& inputs, const Shape& position);

}  // namespace gradc
