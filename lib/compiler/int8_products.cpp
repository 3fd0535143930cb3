#include "compiler/passes.h"

#include "compiler/rewrite.h"
#include "graph/matmul_precision.h"

namespace gradc::compiler {

void use_int8_products(Program& program) {
  const Graph& built = program.graph;
  if (!any_node(built, [&](const Node& node) { return partner_of_quantised(built, node).has_value(); })) return;
  program = rewrite(program, [&](Graph& graph, NodeId id, const std::vector<Value>& args) {
    Node node = built[id];
    if (partner_of_quantised(built, node)) std::get<prim::Contract>(node.primitive).may_quantise = true;
    return rebuild(graph, node, args);
  });
}

}  // namespace gradc::compiler
