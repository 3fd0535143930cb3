#include "compiler/passes.h"

#include "compiler/rewrite.h"
#include "graph/views.h"

namespace gradc::compiler {
namespace {

Value halved(Value x) {
  std::vector<Value> views;
  for (; is_view(x.node()); x = x.arg(0)) views.push_back(x);
  if (x.node().is<prim::Convert>() && x.arg(0).node().is<prim::Attention>() && x.arg(0).dtype() == DType::F16) {
    x = x.arg(0);
  } else if (const auto* blocks = x.node().as<prim::Dequantise>()) {
    const auto scope = x.graph().with_origin(x.node().origin);
    x = dequantise(x.arg(0), blocks->format, DType::F16);
  } else {
    // The cast belongs to its operand, whichever pass asks for it first.
    const auto scope = x.graph().with_origin(x.node().origin);
    const auto recomputing = x.graph().recomputing(x.node().recomputes);
    x = cast(x, DType::F16);
  }
  for (auto step = views.rbegin(); step != views.rend(); ++step) {
    const auto* moved = step->node().as<prim::View>();
    if (step->node().is<prim::Captured>()) {
      x = make_node(prim::Captured{}, {x, step->arg(1)}, x.dtype(), x.shape());
      continue;
    }
    x = moved != nullptr ? view(x, step->shape(), moved->axes, moved->fill) : reshape(x, step->shape());
  }
  return x;
}

// How many of a node's first arguments are factors of its products.
size_t count_factors(const Graph& graph, const Node& node, const Target& target) {
  if (node.is<prim::Contract>()) return 2;
  if (!node.is<prim::Attention>() && !node.is<prim::AttentionBack>()) return 0;
  AttentionShape shape = attention_shape(graph, node);
  shape.dtype = DType::F16;
  if (shape.bounded || !target.has_attention(shape)) return 0;  // A cast would copy the whole of a cache.
  return node.is<prim::Attention>() ? size_t{prim::Attention::kMask} : size_t{prim::AttentionBack::kLogSumExp};
}

}  // namespace

void use_half_products(Program& program, const Target& target) {
  program = simplify(rewrite(program, [&](Graph& graph, NodeId id, std::vector<Value> args) {
    const Node& node = program.graph[id];
    if (node.is<prim::Result>() && args[0].node().is<prim::Convert>()) args[0] = args[0].arg(0);
    const size_t factors = count_factors(program.graph, node, target);
    if (factors == 0 || args[0].dtype() != DType::F32) return rebuild(graph, node, args);

    for (size_t i = 0; i < factors; ++i) args[i] = halved(args[i]);
    if (!node.is<prim::Attention>()) return rebuild(graph, node, args);
    return widen(make_node(node.primitive, args, DType::F16, node.shape));
  }));
}

}  // namespace gradc::compiler
