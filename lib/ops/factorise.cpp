#include "ops/factorise.h"

#include <algorithm>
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

class Substitution {
 public:
  // All the blocks along the diagonal are inverted at once. The last is filled up from the identity.
  Substitution(Value a, Triangle triangle) : upper_(triangle.upper) {
    const int64_t width = std::min(a.dim(1), kBlockWidth);
    const Shape shape = {a.dim(0), ceil_div(a.dim(1), width), width, width};
    const Value blocks = view(a, shape, {Affine::along(4, 0), {0, {0, width, 1, 0}}, {0, {0, width, 0, 1}}});
    const Value height = height_over_diagonal(blocks);
    const Value identity = convert(equal(height, 0), a.dtype());
    Value is_read = upper_ ? height > 0 : height < 0;
    if (!triangle.has_unit_diagonal) {
      const Value row = positions_along(blocks, 1) * static_cast<double>(width) + positions_along(blocks, 2);
      is_read = is_read | (equal(height, 0) & (row < static_cast<double>(a.dim(1))));
    }
    blocks_ = where(is_read, blocks, identity);
    // The multipliers that clear rows of the identity from under an upper triangle are its inverse.
    const auto as_upper = [&](Value x) { return upper_ ? x : swap_last_axes(x); };
    const Value stacked = concat({as_upper(blocks_), broadcast(identity, shape)}, 2);
    const Value cleared = eliminated(reshape(stacked, {shape[0] * shape[1], 2 * width, width}), false);
    inverses_ = as_upper(slice(reshape(cleared, stacked.shape()), 2, width, width));
  }

  // `a` is the square that starts at this block of the diagonal.
  Value solve(Value a, Value b, int64_t block) const {
    if (a.dim(1) <= kBlockWidth) return solve_block(b, block);
    const Halves half(a.dim(1));
    const auto solve_top = [&](Value rest) { return solve(half.top(half.left(a)), rest, block); };
    const auto solve_bottom = [&](Value rest) {
      return solve(half.bottom(half.right(a)), rest, block + half.first / kBlockWidth);
    };
    if (upper_) {
      const Value bottom = solve_bottom(half.bottom(b));
      return concat({solve_top(half.top(b) - matrix_product(half.top(half.right(a)), bottom)), bottom}, 1);
    }
    const Value top = solve_top(half.top(b));
    return concat({top, solve_bottom(half.bottom(b) - matrix_product(half.bottom(half.left(a)), top))}, 1);
  }

 private:
  // A product with an inverse leaves a residual that grows with the condition number. One correction removes it.
  Value solve_block(Value b, int64_t block) const {
    const auto picked = [&](Value blocks) {
      return view(blocks, {b.dim(0), b.dim(1), b.dim(1)},
                  {Affine::along(3, 0), Affine::constant(3, block), Affine::along(3, 1), Affine::along(3, 2)});
    };
    const Value rough = matrix_product(picked(inverses_), b);
    return rough + matrix_product(picked(inverses_), b - matrix_product(picked(blocks_), rough));
  }

  bool upper_;
  Value blocks_;  // [batch, blocks, width, width]
  Value inverses_;
};

}  // namespace

Value matrix_product(Value a, Value b) { return transposed_product(a, swap_last_axes(b)); }

Value diagonal_of(Value a) {
  return view(a, {a.dim(0), a.dim(1)}, {Affine::along(2, 0), Affine::along(2, 1), Affine::along(2, 1)});
}

Value height_over_diagonal(Value a) { return positions_along(a, a.rank() - 1) - positions_along(a, a.rank() - 2); }

Value take_rows(Value a, Value order) { return gather(a, broadcast(unsqueeze(order, 2), a.shape()), 1); }

Value substitute(Value a, Triangle triangle, Value b) {
  return a.dim(1) == 0 ? b : Substitution(a, triangle).solve(a, b, 0);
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
