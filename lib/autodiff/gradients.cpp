#include "autodiff/gradients.h"

#include <algorithm>

#include "autodiff/rules.h"
#include "graph/views.h"

namespace gradc::autodiff {

Value sum_to(Value gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  gradient = broadcast(gradient, broadcast_shapes(gradient.shape(), shape));
  const size_t added = gradient.rank() - shape.size();
  Axes axes;
  for (size_t axis = 0; axis < gradient.rank(); ++axis) {
    if (axis < added || shape[axis - added] != gradient.shape()[axis]) axes.push_back(axis);
  }
  return reshape(sum(gradient, axes), shape);
}

std::vector<Value> gradients(Value y, Value seed, const std::vector<Value>& inputs, bool differentiable) {
  Graph& graph = y.graph();
  NodeId first = y.id();
  NodeId last = y.id();
  for (const Value input : inputs) {
    first = std::min(first, input.id());
    last = std::max(last, input.id());
  }

  // Only nodes between the inputs and `y` are visited, so that many small gradients stay linear in all.
  std::vector<bool> varies(last - first + 1);
  const auto is_varying = [&](NodeId id) -> bool { return id >= first && varies[id - first]; };
  for (const Value input : inputs) varies[input.id() - first] = is_float(input.dtype());
  for (NodeId id = first; id <= y.id(); ++id) {
    if (is_float(graph[id].dtype) && std::ranges::any_of(gradient_args(graph[id]), is_varying)) {
      varies[id - first] = true;
    }
  }

  std::vector<std::vector<Value>> terms(varies.size());
  if (is_varying(y.id())) terms[y.id() - first] = {broadcast(widen(seed), y.shape())};
  const auto recomputing = graph.recomputing();
  for (NodeId id = y.id(); id >= first; --id) {
    std::vector<Value>& own = terms[id - first];
    if (own.empty()) continue;
    const Node& node = graph[id];
    const auto scope = graph.with_origin(gradient_origin(node));
    own = {add_gradients(own)};

    GradientRequest request{{graph, id}, {}, own[0], {}, differentiable};
    for (const NodeId input : gradient_args(node)) {
      request.inputs.emplace_back(graph, input);
      request.needed.push_back(is_varying(input));
    }
    if (std::ranges::none_of(gradient_args(node), is_varying)) continue;
    const std::vector<Value> passed = input_gradients(request);
    for (size_t i = 0; i < passed.size(); ++i) {
      if (!request.needed[i] || !passed[i]) continue;
      const Value input = request.inputs[i];
      terms[input.id() - first].push_back(sum_to(convert(passed[i], compute_type(input.dtype())), input.shape()));
    }
  }

  std::vector<Value> results;
  for (const Value input : inputs) {
    const std::vector<Value>& own = terms[input.id() - first];
    const auto scope = graph.with_origin(gradient_origin(input.node()));
    results.push_back(own.empty() ? fill(graph, compute_type(input.dtype()), input.shape(), {}) : own[0]);
  }
  return results;
}

}  // namespace gradc::autodiff
