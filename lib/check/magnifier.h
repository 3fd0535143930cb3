// Follows rounding error through a graph, to find the node that makes the most of it.
#pragma once

#include "reference/interpreter.h"

namespace gradc {

// How far one tensor is from another, as root mean squares. Masks, and elements that are not finite, are left out.
struct Departure {
  double size = 0;  // Of the second.
  double error = 0;
};

Departure departure_of(const reference::Array& got, const reference::Array& want);

struct Magnifier {
  NodeId node = kNoNode;
  NodeId operand = kNoNode;  // Whose error it takes in. None where the error is its own.
  double gain = 0;           // Of the error as a share of the value.
  double total_gain = 1;     // Of all the nodes on the way to the result.
};

// On the path that brings `result` the most error, the user's node at which that error grows the most.
Magnifier find_magnifier(const Graph& graph, NodeId result, const reference::Given& given, bool half_products);

}  // namespace gradc
