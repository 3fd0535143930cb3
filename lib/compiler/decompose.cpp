#include "compiler/decompose.h"

#include <unordered_map>

#include "compiler/rewrite.h"
#include "graph/views.h"

namespace gradc {
namespace {

using prim::Attention;
using prim::AttentionBack;
using prim::Fused;

// The results of an attention kernel, from operands as prim::Fused lists them.
std::vector<Value> decomposed(const Node& kernel, std::vector<Value> operands) {
  if (const auto* how = kernel.as<Attention>()) return how->decomposition(*how, operands, {});
  const Attention& how = kernel.as<AttentionBack>()->forward;
  const Value gradient = operands.back();
  operands.pop_back();
  return how.decomposition(how, operands, gradient);
}

// Between [batch, positions, heads, depth] and [batch, heads, positions, depth].
Value swap_heads(Value x) { return move_axis(x, 1, 2); }

}  // namespace

std::optional<AttentionShape> attention_shape(const Graph& graph, const Node& node) {
  const bool backward = node.is<AttentionBack>();
  if (!backward && !node.is<Attention>()) return std::nullopt;
  const Node& q = graph[node.args[Attention::kQ]];
  const Shape& v = graph[node.args[Attention::kV]].shape;
  const bool masked = node.args.size() > (backward ? size_t{AttentionBack::kMask} : size_t{Attention::kMask});
  return AttentionShape{q.dtype, q.shape[1], v[1], q.shape[3], v[3], masked, backward};
}

Program decompose(Program program, const Target& target) {
  const Graph& old = program.graph;
  const auto lacks_kernel = [&](const Node& node) {
    return node.is<Fused>() && !target.has_attention(attention_shape(old, old[node.args[Fused::kKernel]]).value());
  };
  if (!any_node(old, lacks_kernel)) return program;

  const auto kept_args = [&](const Node& node) {
    return std::span(node.args).subspan(lacks_kernel(node) ? Fused::kFirstOperand : 0);
  };
  std::unordered_map<NodeId, std::vector<Value>> results;
  const auto replace = [&](Graph& graph, NodeId id, const std::vector<Value>& args) {
    const Node& node = old[id];
    if (!lacks_kernel(node)) return rebuild(graph, node, args);
    const NodeId kernel = node.args[Fused::kKernel];
    if (!results.contains(kernel)) results[kernel] = decomposed(old[kernel], args);
    return convert(results[kernel][node.as<Fused>()->result], node.dtype);
  };
  // Nothing is simplified yet, so an input that nothing needs keeps its node.
  const size_t outputs = program.outputs.size();
  for (NodeId id = 0; id < old.size(); ++id) {
    if (old[id].is<prim::Input>()) program.outputs.push_back(id);
  }
  Program result = rewrite(program, replace, kept_args);
  result.outputs.resize(outputs);
  return result;
}

Program decompose_in_place(const Program& program) {
  std::unordered_map<NodeId, std::vector<Value>> results;
  return rewrite(program, [&](Graph& graph, NodeId id, std::vector<Value> args) {
    const Node& node = program.graph[id];
    if (const auto* further = node.as<prim::Result>(); further != nullptr && results.contains(node.args[0])) {
      const std::vector<Value>& all = results[node.args[0]];
      // Only the gradient's kernel read the log-sum-exp.
      return further->index < all.size() ? all[further->index] : fill(graph, node.dtype, node.shape, {});
    }
    if (!attention_shape(program.graph, node)) return rebuild(graph, node, args);
    for (const size_t operand : {Attention::kQ, Attention::kK, Attention::kV})
      args[operand] = swap_heads(args[operand]);
    if (node.is<AttentionBack>()) {
      args.push_back(widen(swap_heads(args[AttentionBack::kGradient])));
      args.erase(args.begin() + AttentionBack::kOutput, args.begin() + AttentionBack::kMask);
    }
    for (const Value result : decomposed(node, args)) results[id].push_back(convert(swap_heads(result), node.dtype));
    return results[id][0];
  });
}

}  // namespace gradc
