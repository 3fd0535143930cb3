#include "compiler/half_products.h"

#include "compiler/decompose.h"
#include "compiler/rewrite.h"
#include "compiler/simplify.h"
#include "graph/views.h"

namespace gradc {
namespace {

Value halved(Value x) {
  std::vector<Value> views;
  for (; is_view(x.node()); x = x.arg(0)) views.push_back(x);
  if (x.node().is<prim::Convert>() && x.arg(0).node().is<prim::Attention>() && x.arg(0).dtype() == DType::F16) {
    x = x.arg(0);
  } else {
    // The cast belongs to its operand, whichever pass asks for it first.
    const auto scope = x.graph().with_origin(x.node().origin);
    const auto recomputing = x.graph().recomputing(x.node().recomputes);
    x = cast(x, DType::F16);
  }
  for (auto step = views.rbegin(); step != views.rend(); ++step) {
    const auto* moved = step->node().as<prim::View>();
    x = moved != nullptr ? view(x, step->shape(), moved->axes, moved->fill) : reshape(x, step->shape());
  }
  return x;
}

bool has_half_attention(const Target& target, AttentionShape shape, bool backward) {
  shape.dtype = DType::F16;
  shape.backward = backward;
  return target.has_attention(shape);
}

}  // namespace

void use_half_products(Program& program, const Target& target) {
  const bool backward = any_node(program.graph, [](const Node& node) { return node.is<prim::AttentionBack>(); });
  program = simplify(rewrite(program, [&](Graph& graph, NodeId id, std::vector<Value> args) {
    const Node& node = program.graph[id];
    if (node.is<prim::Result>() && args[0].node().is<prim::Convert>()) args[0] = args[0].arg(0);
    size_t operands = 0;
    if (node.is<prim::Contract>()) operands = 2;
    if (const auto shape = attention_shape(program.graph, node);
        shape && has_half_attention(target, *shape, backward)) {
      operands = shape->backward ? size_t{prim::AttentionBack::kLogSumExp} : size_t{prim::Attention::kMask};
    }
    if (operands == 0 || args[0].dtype() != DType::F32) return rebuild(graph, node, args);

    for (size_t i = 0; i < operands; ++i) args[i] = halved(args[i]);
    if (!node.is<prim::Attention>()) return rebuild(graph, node, args);
    return widen(make_node(node.primitive, args, DType::F16, node.shape));
  }));
}

}  // namespace gradc
