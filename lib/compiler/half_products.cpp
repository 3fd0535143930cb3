#include "compiler/half_products.h"

#include "compiler/rewrite.h"
#include "compiler/simplify.h"
#include "graph/views.h"

namespace gradc {
namespace {

Value halved(Value x) {
  std::vector<Value> views;
  for (; x.node().is<prim::View>() || x.node().is<prim::Reshape>(); x = x.arg(0)) views.push_back(x);
  if (x.node().is<prim::Convert>() && x.arg(0).node().is<prim::Attention>() && x.arg(0).dtype() == DType::F16) {
    x = x.arg(0);
  } else {
    // The cast belongs to its operand, whichever pass asks for it first.
    const Origin user = std::exchange(x.graph().origin, x.node().origin);
    x = cast(x, DType::F16);
    x.graph().origin = user;
  }
  for (auto step = views.rbegin(); step != views.rend(); ++step) {
    const auto* moved = step->node().as<prim::View>();
    x = moved != nullptr ? view(x, step->shape(), moved->axes, moved->fill) : reshape(x, step->shape());
  }
  return x;
}

bool has_half_attention(const Target& target, const std::vector<Value>& args, bool masked, bool backward) {
  AttentionShape shape{DType::F16, args[0].dim(1), args[1].dim(1), args[0].dim(3), args[2].dim(3), masked, false};
  if (!target.has_attention(shape)) return false;
  shape.backward = true;
  return !backward || target.has_attention(shape);
}

}  // namespace

void use_half_products(Program& program, const Target& target) {
  const bool backward = any_node(program.graph, [](const Node& node) { return node.is<prim::AttentionBack>(); });
  program = simplify(rewrite(program, [&](Graph& graph, NodeId id, std::vector<Value> args) {
    const Node& node = program.graph[id];
    if (node.is<prim::Result>() && args[0].node().is<prim::Convert>()) args[0] = args[0].arg(0);
    size_t operands = 0;
    if (node.is<prim::Contract>()) operands = 2;
    if (node.is<prim::Attention>() && has_half_attention(target, args, args.size() > 3, backward)) operands = 3;
    if (node.is<prim::AttentionBack>() && has_half_attention(target, args, args.size() > 6, true)) operands = 5;
    if (operands == 0 || args[0].dtype() != DType::F32) return rebuild(graph, node, args);

    for (size_t i = 0; i < operands; ++i) args[i] = halved(args[i]);
    if (!node.is<prim::Attention>()) return rebuild(graph, node, args);
    return widen(make_node(node.primitive, args, DType::F16, node.shape));
  }));
}

}  // namespace gradc
