// From nodes that are expressions to the nodes that they stand for. In "h": "tanh(x @ w + b)", the last op takes the
// name "h", and the others are "h.matmul" and "h.add".
#pragma once

#include <string>
#include <vector>

#include "model/block_library.h"

namespace gradc {

// What a name in an expression may mean. A block's names win over the graph's, and values over dimensions.
struct Vocabulary {
  const BlockLibrary& blocks;
  const Names& graph;
  const Dims& dims;              // The graph's. Their sizes mean nothing.
  const Block* block = nullptr;  // That the expression is in.
};

void expand_expressions(GraphBody& body, const Vocabulary& vocabulary);

// Those under the keyword "results" of each call.
std::vector<std::string> results_named_in(const Expression& expression);

// The node as an expression, where that is no more than an operator or a plain call.
std::optional<std::string> as_expression(const NodeDecl& node);

}  // namespace gradc
