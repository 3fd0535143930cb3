// Follows rounding error through a graph, to find the node that makes the most of it.
#pragma once

#include <vector>

#include "backends/reference/interpreter.h"
#include "graph/matmul_precision.h"

namespace gradc::numerics {

// How far one tensor is from another. Masks, and elements that are not finite, are left out.
struct RmsError {
  double size = 0;  // The root mean square of the second.
  double error = 0;
};

RmsError rms_error(const reference::Array& got, const reference::Array& want);
RmsError rms_error(const Tensor& got, const Tensor& want);

struct ErrorGrowth {
  NodeId node = kNoNode;
  NodeId operand = kNoNode;  // Whose error it takes in. None where the error is its own.
  double gain = 0;           // Of the error as a share of the value.
  double total_gain = 1;     // Of all the nodes on the way to the result.
  // It chooses among values that are right, but close, as a sort does. Either choice is then as good.
  bool breaks_ties = false;
};

// For each result, on the path that brings it the most error, the user's node at which that error grows the most.
std::vector<ErrorGrowth> trace_error_growth(const Graph& graph, const std::vector<NodeId>& results,
                                            const reference::Given& given, MatmulPrecision matmul_precision);

}  // namespace gradc::numerics
