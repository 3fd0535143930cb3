#include "compiler/passes.h"

#include <algorithm>

#include "compiler/rewrite.h"
#include "graph/views.h"

namespace gradc::compiler {
namespace {

// The columns that lie past the last of `axes`.
int64_t columns_after(const Shape& shape, const Axes& axes) {
  return axes.empty() ? 1 : element_count(std::span(shape).subspan(axes.back() + 1));
}

// How many rows of a long, narrow reduction to take as one. It divides the last of `axes`.
int64_t rows_side_by_side(const Target& target, const Shape& shape, const Axes& axes) {
  constexpr int64_t kFewestRows = 1024;
  const int64_t columns = columns_after(shape, axes);
  int64_t length = 1;
  for (const size_t axis : axes) length *= shape[axis];
  if (columns <= 1 || columns >= target.fewest_columns || length < kFewestRows) return 1;
  int64_t rows = 4 * target.fewest_columns / columns;
  while (shape[axes.back()] % rows != 0) --rows;
  return rows;
}

// For a reduction of `shape` over `axes`.
int64_t chunks_wanted(const Target& target, const Shape& shape, const Axes& axes) {
  int64_t length = 1;
  for (const size_t axis : axes) length *= shape[axis];
  // Neighbouring columns are summed side by side, and so fill the device no more than one long row does.
  const int64_t side_by_side = std::min(columns_after(shape, axes), target.columns_side_by_side);
  const int64_t rows = element_count(shape) / length / side_by_side;
  const int64_t to_fit = ceil_div(length, target.longest_row);
  if (length * side_by_side <= target.shortest_split_row * (side_by_side > 1 ? 4 : 1)) return to_fit;
  const int64_t shortest_chunk =
      std::max<int64_t>(target.shortest_split_row / 4 / std::min<int64_t>(side_by_side, 8), 2);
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
  if (const int64_t rows = rows_side_by_side(target, x.shape(), axes); rows > 1) {
    const size_t last = axes.back();
    Shape wide(x.shape().begin(), x.shape().begin() + static_cast<ptrdiff_t>(last));
    const int64_t columns = columns_after(x.shape(), axes);
    wide.insert(wide.end(), {x.shape()[last] / rows, rows * columns});
    const Value sums = staged(function, reshape(x, wide), axes, target);
    return reduce(function, reshape(sums, {sums.size() / rows / columns, rows, columns}), {1});
  }
  int64_t chunks = chunks_wanted(target, x.shape(), axes);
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
    const auto* reduction = node.as<prim::Reduce>();
    if (reduction == nullptr || is_prod_kept_in_range(program.graph, node, target)) return false;
    const Shape& shape = program.graph[node.args[0]].shape;
    return chunks_wanted(target, shape, reduction->axes) > 1 || rows_side_by_side(target, shape, reduction->axes) > 1;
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
