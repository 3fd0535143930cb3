// The plain meaning of a graph: one node at a time, in f64, with no fusion and no arithmetic shared with the fast back
// ends. Floats are rounded only by an explicit cast.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "backends/reference/array.h"
#include "graph/loops.h"

namespace gradc::reference {

struct Evaluation {
  std::vector<Array> values;
  std::optional<NodeId> failed_check;  // The first.
  Passes failed_passes;
  int64_t nodes = 0;  // How many were computed.
};

// Supplies a node's value, so that nothing behind it is computed. It must supply every Input that is reached.
using Given = std::function<std::optional<Array>(NodeId)>;

// Takes time in proportion to the nodes reached, not to the graph. With `rounds_each`, every node's value is rounded to
// its dtype, as a size computed in f32 needs: floor(10 * 0.7) is 7 there, and 6 in f64.
Evaluation evaluate(const Graph& graph, const std::vector<NodeId>& wanted, const Given& given,
                    bool rounds_each = false);

// One node from its data arguments, or for one of a loop's, those that evaluate_each passes. A CheckIndex gives 0 where
// it fails.
Array evaluate_node(const Node& node, const std::vector<Array>& args);

}  // namespace gradc::reference
