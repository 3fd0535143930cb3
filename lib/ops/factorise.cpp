#include "ops/factorise.h"

#include "graph/views.h"

namespace gradc {
namespace {

constexpr int64_t kBlockWidth = 32;
constexpr int64_t kLargestEliminated = 96 * 96;  // It fits a first-level cache, and a GPU's shared memory.

// An axis in two parts, of which the first is whole blocks.
struct Halves {
  explicit Halves(int64_t size) : first(ceil_div(size, 2 * kBlockWidth) * kBlockWidth) {}

  Value head(Value x, size_t axis) const { return slice(x, axis, 0, first); }
  Value tail(Value x, size_t axis) const { return slice(x, axis, first, x.shape()[axis] - first); }
  Value top(Value x) const { return head(x, 1); }
  Value bottom(Value x) const { return tail(x, 1); }
  Value left(Value x) const { return head(x, 2); }
  Value right(Value x) const { return tail(x, 2); }

  int64_t first;
};

Value eliminated(Value a, bool pivots) { return make_node(prim::Eliminate{pivots}, {a}, a.dtype(), a.shape()); }

}  // namespace

Value matrix_product(Value a, Value b) { return transposed_product(a, swap_last_axes(b)); }

Value diagonal_of(Value a) {
  return view(a, {a.dim(0), a.dim(1)}, {Affine::along(2, 0), Affine::along(2, 1), Affine::along(2, 1)});
}

Value height_over_diagonal(Value a) { return positions_along(a, a.rank() - 1) - positions_along(a, a.rank() - 2); }

Value take_rows(Value a, Value order) { return gather(a, broadcast(unsqueeze(order, 2), a.shape()), 1); }

Value substitute(Value a, Triangle triangle, Value b) {
  if (a.dim(1) <= Triangle::kMostRows) return b.size() == 0 ? b : make_node(triangle, {a, b}, b.dtype(), b.shape());
  const Halves half(a.dim(1));
  const auto solve_top = [&](Value rest) { return substitute(half.top(half.left(a)), triangle, rest); };
  const auto solve_bottom = [&](Value rest) { return substitute(half.bottom(half.right(a)), triangle, rest); };
  if (triangle.upper) {
    const Value bottom = solve_bottom(half.bottom(b));
    return concat({solve_top(half.top(b) - matrix_product(half.top(half.right(a)), bottom)), bottom}, 1);
  }
  const Value top = solve_top(half.top(b));
  return concat({top, solve_bottom(half.bottom(b) - matrix_product(half.bottom(half.left(a)), top))}, 1);
}

// Toledo's recursion, in which a part has at least as many rows as columns.
LowerUpper factorise_lu(Value a) {
  if (a.dim(2) <= kBlockWidth || a.dim(1) * a.dim(2) <= kLargestEliminated) {
    const Value factors = eliminated(a, true);
    return {factors, make_node(prim::Result{1}, {factors}, DType::I32, {a.dim(0), a.dim(1)})};
  }
  const Halves half(a.dim(2));
  const LowerUpper left = factorise_lu(half.left(a));
  const Value right = half.right(take_rows(a, left.order));
  const Value top = substitute(half.top(left.factors), {.upper = false, .has_unit_diagonal = true}, half.top(right));
  const LowerUpper rest = factorise_lu(half.bottom(right) - matrix_product(half.bottom(left.factors), top));
  const Value unmoved = broadcast(iota(a.graph(), DType::I32, half.first), {a.dim(0), half.first});
  const Value order = concat({unmoved, rest.order + static_cast<double>(half.first)}, 1);
  return {concat({take_rows(left.factors, order), concat({top, rest.factors}, 1)}, 2), gather(left.order, order, 1)};
}

Value factorise_cholesky(Value a) {
  if (a.dim(1) * a.dim(2) <= kLargestEliminated) {
    const Value height = height_over_diagonal(a);
    const Value rows = eliminated(where(height >= 0, a, swap_last_axes(a)), false);
    const Value roots = unsqueeze(sqrt(diagonal_of(rows)), 2);
    return where(height > 0, rows / roots, where(height < 0, 0, roots));
  }
  const Halves half(a.dim(1));
  const Value first = factorise_cholesky(half.top(half.left(a)));
  const Value beside = substitute(swap_last_axes(first), {.upper = false}, half.top(half.right(a)));
  const Value second = factorise_cholesky(half.bottom(half.right(a)) - matrix_product(swap_last_axes(beside), beside));
  return concat({concat({first, beside}, 2), pad(second, {{.before = half.first}})}, 1);
}

}  // namespace gradc
