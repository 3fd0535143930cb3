// Factorisations and triangular solves of matrices [batch, rows, columns], in f32 or f64. Each halves its matrix until
// a primitive suits the parts, so nearly all of a large one's work is in products. None has a gradient.
#pragma once

#include "graph/value.h"

namespace gradc {

// Which part of a square matrix is read.
using Triangle = prim::Substitute;

inline Value transposed_product(Value a, Value b) { return contract(a, b, 1, 1); }  // a b^T
Value matrix_product(Value a, Value b);
Value diagonal_of(Value a);  // [batch, rows]
// How far each element of the last two axes is above the diagonal, shaped to broadcast against `a`.
Value height_over_diagonal(Value a);
Value take_rows(Value a, Value order);  // `order` is [batch, rows].

// The x of a x = b. A zero on the diagonal gives nonsense.
Value substitute(Value a, Triangle triangle, Value b);

// Row order[i] of a matrix is row i of L U. L has a unit diagonal, and lies below U in `factors`.
struct LowerUpper {
  Value factors;
  Value order;
};
LowerUpper factorise_lu(Value a);

// The U of a = U^T U, from a's upper triangle. If there is none, its diagonal is not all positive.
Value factorise_cholesky(Value a);

}  // namespace gradc
