// Linear systems, Cholesky factors and determinants. Each gradient is in closed form, and reuses the factorisation.
#include <limits>

#include "ops/factorise.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "ops/permutation.h"
#include "ops/row_check.h"
#include "ops/shapes.h"
#include "support/error.h"

namespace gradc {
namespace {

Shape leading_sizes(Value a) { return part_of(a.shape(), 0, a.rank() - 2); }

// As [batch, size, size], in the compute type.
Value square_matrices(Value a) {
  constexpr int64_t kLargestSize = 1 << 15;  // The graph grows with it.
  require_rank(a, "a", 2);
  if (a.dim(-1) != a.dim(-2)) fail("a has shape {}, but its matrices must be square", format_shape(a.shape()));
  if (a.dim(-1) > kLargestSize) fail("a matrix of {} rows is past the limit of 2^15", a.dim(-1));
  return reshape(widen(a), {element_count(leading_sizes(a)), a.dim(-1), a.dim(-1)});
}

Value solve_triangle(Value a, Triangle triangle, Value b) {
  return with_gradient(substitute(a, triangle, b), {a, b}, [triangle](const GradientRequest& request) {
    const Value of_b = solve_triangle(swap_last_axes(request.inputs[0]), triangle.transposed(), request.gradient);
    const Value height = height_over_diagonal(request.inputs[0]);
    const Value is_read = (triangle.upper ? height : -height) >= (triangle.has_unit_diagonal ? 1 : 0);
    return std::vector{where(is_read, -transposed_product(of_b, request.output), 0), of_b};
  });
}

LowerUpper fixed_lu(Value a) {
  const auto [factors, order] = factorise_lu(a);
  return {stop_gradient(factors), order};
}

// The x of a x = b, or of a^T x = b.
Value solve_factorised(Value a, const LowerUpper& lu, bool transposed, Value b) {
  constexpr Triangle kLower{.upper = false, .has_unit_diagonal = true};
  constexpr Triangle kUpper{.upper = true};
  Value x;
  if (transposed) {
    const Value factors = swap_last_axes(lu.factors);
    const Value rows = substitute(factors, kLower.transposed(), substitute(factors, kUpper.transposed(), b));
    const Value places = broadcast(positions_along(lu.order, 1), lu.order.shape());
    x = take_rows(rows, scatter_add(places, lu.order, 1, a.dim(1)));
  } else {
    x = substitute(lu.factors, kUpper, substitute(lu.factors, kLower, take_rows(b, lu.order)));
  }
  return with_gradient(x, {a, b, lu.factors, lu.order}, [transposed](const GradientRequest& request) {
    const std::vector<Value>& saved = request.inputs;
    const Value of_b = solve_factorised(saved[0], {saved[2], saved[3]}, !transposed, request.gradient);
    return std::vector{
        transposed ? -transposed_product(request.output, of_b) : -transposed_product(of_b, request.output), of_b};
  });
}

// Of flags[batch, n], as [batch, 1, 1].
Value any_in_matrix(Value flags) { return unsqueeze(sum(flags, {1}) > 0, 2); }

Value unless_singular(Value triangular, Value x) {
  return unless_row(any_in_matrix(equal(diagonal_of(triangular), 0)), "the matrix is singular", x);
}

// Solves for b[..., rows, columns]. Right-hand sides that share a matrix become further columns, so that it is
// factorised once, and its gradient is summed inside one product.
template <class Solve>
Value solve_broadcasting(Value a, Value b, const Solve& solve) {
  const Shape batch = broadcast_shapes(leading_sizes(a), leading_sizes(b));
  const Shape own = joined({Shape(batch.size() + 2 - a.rank(), 1), leading_sizes(a)});
  Axes kept;
  Axes shared;
  for (size_t axis = 0; axis < batch.size(); ++axis) (own[axis] == 1 ? shared : kept).push_back(axis);
  const Axes order = joined({kept, {batch.size()}, shared, {batch.size() + 1}});
  const Value sides = permute(broadcast(widen(b), joined({batch, {b.dim(-2), b.dim(-1)}})), order);
  const Value x = solve(square_matrices(a), around_axis(sides, kept.size()));
  return undo_permute(reshape(x, sides.shape()), order);
}

// `solve` is given a and b of a x = b.
template <class Solve>
Value solve_either_side(OpCall& call, bool is_vector, const Solve& solve) {
  const Value a = call[0];
  const bool left = call.flag("left");
  square_matrices(a);
  require_rank(call[1], "b", 1);
  const Value b = is_vector ? unsqueeze(call[1], call[1].rank()) : left ? call[1] : swap_last_axes(call[1]);
  return within(fmt::format("a is {} and b is {}", format_shape(a.shape()), format_shape(call[1].shape())), [&] {
    if (b.dim(-2) != a.dim(-1)) fail("b needs {} {}", a.dim(-1), is_vector ? "elements" : left ? "rows" : "columns");
    const Value x = solve_broadcasting(left ? a : swap_last_axes(a), b, solve);
    return is_vector ? squeeze(x, {x.rank() - 1}) : left ? x : swap_last_axes(x);
  });
}

Value build_solve(OpCall& call) {
  require_rank(call[0], "a", 2);
  const bool is_vector = call[1].rank() == 1 || call[1].shape() == part_of(call[0].shape(), 0, call[0].rank() - 1);
  return solve_either_side(call, is_vector, [](Value a, Value b) {
    const LowerUpper lu = fixed_lu(a);
    return unless_singular(lu.factors, solve_factorised(a, lu, false, b));
  });
}

Value build_solve_triangular(OpCall& call) {
  const Triangle triangle{call.flag("upper") == call.flag("left"), call.flag("unitriangular")};
  return solve_either_side(call, call[1].rank() == 1, [&](Value a, Value b) {
    const Value x = solve_triangle(a, triangle, b);
    return triangle.has_unit_diagonal ? x : unless_singular(a, x);
  });
}

// As in PyTorch it is symmetric: the slope among symmetric matrices, though only one triangle is read.
std::vector<Value> cholesky_gradient(const GradientRequest& request) {
  const Value u = request.output;
  const Value product = transposed_product(request.gradient, u);
  const Value middle = 0.5 * where(height_over_diagonal(u) >= 0, product, swap_last_axes(product));
  return {solve_triangle(u, {.upper = true}, swap_last_axes(solve_triangle(u, {.upper = true}, middle)))};
}

Value build_cholesky(OpCall& call) {
  const auto as_upper = [&](Value x) { return call.flag("upper") ? x : swap_last_axes(x); };
  const Value a = as_upper(square_matrices(call[0]));
  const Value u = factorise_cholesky(a);
  const Value checked = unless_row(any_in_matrix(~(diagonal_of(u) > 0)), "the matrix is not positive-definite", u);
  return reshape(as_upper(with_gradient(checked, {a}, cholesky_gradient)), call[0].shape());
}

// Each pair of rows that the order has exchanged flips the sign.
Value determinant_of(const LowerUpper& lu) {
  const Value is_exchanged = unsqueeze(lu.order, 2) > unsqueeze(lu.order, 1);
  const Value exchanges = squeeze(sum(is_exchanged & (height_over_diagonal(is_exchanged) > 0), {1, 2}), {1, 2});
  const Value size = squeeze(reduce(Function::Mul, diagonal_of(lu.factors), {1}), {1});
  return where(equal(exchanges & 1, 0), size, 0 - size);
}

// det(a) a^-T. That has a limit at a singular matrix, so a pivot of 0 is moved by one rounding error.
std::vector<Value> determinant_gradient(const GradientRequest& request) {
  const Value a = request.inputs[0];
  const Value factors = request.inputs[1];
  const double epsilon =
      a.dtype() == DType::F64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const Value largest = reduce(Function::Max, abs(factors), {1, 2});
  const Value is_diagonal = equal(height_over_diagonal(a), 0);
  const Value nudge = epsilon * where(largest > 0, largest, 1);
  const LowerUpper lu{where(is_diagonal & equal(factors, 0), nudge, factors), request.inputs[2]};
  const Value determinant = with_gradient(determinant_of(lu), request.inputs, determinant_gradient);
  const Value scale = reshape(request.gradient * determinant, {a.dim(0), 1, 1});
  return {solve_factorised(a, lu, true, where(is_diagonal, scale, 0))};
}

Value build_det(OpCall& call) {
  const Value a = square_matrices(call[0]);
  const LowerUpper lu = fixed_lu(a);
  return reshape(with_gradient(determinant_of(lu), {a, lu.factors, lu.order}, determinant_gradient),
                 leading_sizes(call[0]));
}

}  // namespace

std::vector<Op> linear_algebra_ops() {
  using enum AttributeType;
  return {
      {"cholesky",
       "a",
       {{"upper", Flag, "false"}},
       Typing::Float,
       "The lower triangular L of a = L L^T, or with upper, L^T. It reads only that triangle of a. A matrix that is "
       "not "
       "positive-definite fails the call.",
       build_cholesky},
      {"solve",
       "a, b",
       {{"left", Flag, "true"}},
       Typing::Float,
       "The x of a x = b, or without left, of x a = b. b holds matrices or vectors. A singular matrix fails the call.",
       build_solve},
      {"solve_triangular",
       "a, b",
       {{"upper", Flag, "", true}, {"left", Flag, "true"}, {"unitriangular", Flag, "false"}},
       Typing::Float,
       "As solve, and reads only one triangle of a. With unitriangular, the diagonal counts as ones.",
       build_solve_triangular},
      {"det", "a", {}, Typing::Float, "The determinant of each matrix in a[..., n, n].", build_det},
  };
}

}  // namespace gradc
