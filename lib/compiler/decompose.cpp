// Replaces each fused kernel that the target lacks by the decomposition that its primitive carries:
//
//   attention(q, k, v)   ->   contract(softmax(contract(q, k) * scale), v)
//
// It comes first, while gradient rules and the user's layout are still in the graph, and it leaves the rules there.
#include "compiler/passes.h"

#include <algorithm>
#include <unordered_map>

#include "autodiff/gradients.h"
#include "compiler/rewrite.h"

namespace gradc::compiler {
namespace {

using prim::Attention;
using prim::AttentionBack;
using prim::Decomposable;

struct Decomposition {
  std::vector<Value> operands;
  Value output;
};

// The nodes that no other uses.
std::vector<NodeId> sinks_of(const Graph& graph) {
  std::vector<bool> is_used(graph.size());
  std::vector<NodeId> sinks;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!is_used[id]) sinks.push_back(id);
    for (const NodeId arg : graph[id].args) is_used[arg] = true;
  }
  return sinks;
}

}  // namespace

AttentionShape attention_shape(const Graph& graph, const Node& kernel) {
  if (kernel.is<AttentionBack>()) return attention_shape(graph, graph[kernel.args[AttentionBack::kOutput]]);
  const Node& q = graph[kernel.args[Attention::kQ]];
  const Shape& v = graph[kernel.args[Attention::kV]].shape;
  const bool bounded = kernel.as<Attention>()->is_bounded;
  const bool masked = !bounded && kernel.args.size() > Attention::kMask;
  return {q.dtype, q.shape[1], v[1], q.shape[3], v[3], masked, !bounded, bounded};
}

Program decompose(Program program, const Target& target) {
  const Graph& old = program.graph;
  const auto lacks_kernel = [&](const Node& node) {
    return node.is<Decomposable>() &&
           !target.has_attention(attention_shape(old, old[node.args[Decomposable::kKernel]]));
  };
  if (!any_node(old, lacks_kernel)) return program;

  const auto kept_args = [&](const Node& node) {
    return std::span(node.args).subspan(lacks_kernel(node) ? Decomposable::kFirstOperand : 0);
  };
  std::unordered_map<NodeId, Decomposition> by_kernel;
  std::unordered_map<NodeId, std::vector<Value>> gradients_by_kernel;
  const auto replace = [&](Graph& graph, NodeId id, std::vector<Value> args) {
    const Node& node = old[id];
    if (!lacks_kernel(node)) return rebuild(graph, node, args);
    const NodeId kernel = node.args[Decomposable::kKernel];
    if (const auto* how = old[kernel].as<Attention>()) {
      std::ranges::transform(args, args.begin(), alias);  // Each has its own gradient, though q may be k.
      return convert((by_kernel[kernel] = {args, how->decomposition(*how, args)}).output, node.dtype);
    }
    Decomposition& forward = by_kernel.at(old[kernel].args[AttentionBack::kOutput]);
    forward.operands.resize(Attention::kMask);
    std::vector<Value>& slopes = gradients_by_kernel[kernel];
    if (slopes.empty()) slopes = autodiff::gradients(forward.output, args[0], forward.operands, false);
    return slopes[node.as<Decomposable>()->result];
  };
  // Dead nodes stay: those who study a program before it is simplified know a node by its place among its op's nodes.
  const size_t outputs = program.outputs.size();
  std::ranges::copy(sinks_of(old), std::back_inserter(program.outputs));
  Program result = rewrite(program, replace, kept_args);
  result.outputs.resize(outputs);
  return result;
}

void decompose_fourier(Program& program, const Target& target) {
  if (target.has_fourier || !any_node(program.graph, [](const Node& node) { return node.is<prim::Fourier>(); })) return;
  program = rewrite(program, [&](Graph& graph, NodeId id, const std::vector<Value>& args) {
    const Node& node = program.graph[id];
    const auto* how = node.as<prim::Fourier>();
    return how != nullptr ? how->decomposition(*how, args[0], node.shape) : rebuild(graph, node, args);
  });
}

}  // namespace gradc::compiler
