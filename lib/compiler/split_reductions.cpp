#include "compiler/passes.h"

#include <algorithm>

#include "compiler/rewrite.h"
#include "graph/views.h"

namespace gradc::compiler {
namespace {

int64_t chunks_wanted(const Target& target, int64_t rows, int64_t length) {
  const int64_t to_fit = ceil_div(length, target.longest_row);
  if (length <= target.shortest_split_row) return to_fit;
  const int64_t shortest_chunk = std::max<int64_t>(target.shortest_split_row / 4, 2);
  return std::max(to_fit, std::min(ceil_div(target.rows_to_fill, rows), length / shortest_chunk));
}

// Splits an axis into about `chunks` pieces. A divisor is worth looking for, because padding costs a guard.
Value split_axis(Value x, size_t axis, int64_t chunks, Scalar padding) {
  const int64_t size = x.shape()[axis];
  const int64_t longest = std::max<int64_t>(size / chunks, 1);
  int64_t length = longest;
  while (size % length != 0 && 2 * length > longest) --length;
  if (size % length != 0 || 2 * length <= longest) length = longest;

  Shape shape = x.shape();
  shape[axis] = length;
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), ceil_div(size, length));
  std::vector<Affine> axes = identity_axes(shape.size());
  axes.erase(axes.begin() + static_cast<ptrdiff_t>(axis));
  axes[axis].strides[axis] = length;
  return size % length == 0 ? reshape(x, shape) : view(x, shape, axes, padding);
}

Value staged(Function function, Value x, Axes axes, const Target& target) {
  const int64_t length = count_along(x, axes);
  int64_t chunks = chunks_wanted(target, x.size() / length, length);
  if (chunks <= 1) return reduce(function, x, axes);

  // The outermost axes pick the chunk, and the last of those is split.
  size_t picking = 0;
  for (; chunks > x.shape()[axes[picking]]; ++picking) chunks = ceil_div(chunks, x.shape()[axes[picking]]);
  x = split_axis(x, axes[picking], chunks, identity_of(function, x.dtype()));
  Axes within(axes.begin() + static_cast<ptrdiff_t>(picking), axes.end());
  for (size_t& axis : within) ++axis;
  axes.resize(picking + 1);
  if (count_along(x, within) == 1) return reduce(function, x, axes);
  return staged(function, reduce(function, x, within), axes, target);
}

}  // namespace

void split_reductions(Program& program, const Target& target) {
  const auto is_long = [&](const Node& node) {
    return node.is<prim::Reduce>() &&
           chunks_wanted(target, node.size(), program.graph[node.args[0]].size() / node.size()) > 1;
  };
  if (!any_node(program.graph, is_long)) return;
  program = rewrite(program, [&](Graph& graph, NodeId id, const std::vector<Value>& args) {
    const Node& node = program.graph[id];
    if (!is_long(node)) return rebuild(graph, node, args);
    const prim::Reduce& reduction = *node.as<prim::Reduce>();
    return reshape(staged(reduction.function, args[0], reduction.axes, target), node.shape);
  });
}

}  // namespace gradc::compiler
