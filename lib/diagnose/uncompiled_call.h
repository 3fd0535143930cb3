// A call's program as it was built, with each fused kernel decomposed, on the inputs that a device held.
#pragma once

#include <map>
#include <string>

#include "diagnose/kernel_check.h"

namespace gradc::diagnose {

struct UncompiledCall {
  UncompiledCall(Runner& runner, const CheckedCall& checked);  // `checked` is the runner's latest call.

  reference::Given inputs() const;

  Program program;
  Graph with_fused_kernels;
  std::map<NodeId, NodeId> decomposed;  // For each prim::Decomposable in that graph, its value in the program.
  size_t first_gradient = 0;            // Among the program's outputs.
  size_t end_of_gradients = 0;
  MatmulPrecision matmul_precision = MatmulPrecision::F32;
  std::map<std::string, Tensor> slots;
};

}  // namespace gradc::diagnose
