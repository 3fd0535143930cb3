// Matrix products.
#include <algorithm>
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"
#include "tensor/block_format.h"

namespace gradc {
namespace {

Value with_rank(Value x, size_t rank) { return reshape(x, joined({Shape(rank - x.rank(), 1), x.shape()})); }

// Keeps these axes in this order, and drops the others, which have size 1.
Value select_axes(Value x, const Axes& order) {
  Shape shape;
  std::vector<Affine> axes(x.rank(), Affine::constant(order.size(), 0));
  for (size_t i = 0; i < order.size(); ++i) {
    shape.push_back(x.shape()[order[i]]);
    axes[order[i]].strides[i] = 1;
  }
  return view(x, shape, axes);
}

// A batch axis that only one operand has joins its rows or columns. So nothing is broadcast, and the gradient of a
// shared operand is summed inside one product.
Value batched_product(Value a, Value b) {
  const size_t rank = std::max(a.rank(), b.rank());
  a = with_rank(a, rank);
  b = with_rank(b, rank);
  Axes batch;
  Axes rows;
  Axes columns;
  for (size_t axis = 0; axis + 2 < rank; ++axis) {
    const int64_t a_size = a.shape()[axis];
    const int64_t b_size = b.shape()[axis];
    (a_size == b_size ? batch : (b_size == 1 ? rows : columns)).push_back(axis);
  }
  rows.push_back(rank - 2);
  columns.push_back(rank - 1);
  const Value product = contract(select_axes(a, joined({batch, rows, {rank - 1}})),
                                 select_axes(b, joined({batch, columns, {rank - 2}})), batch.size(), 1);
  const Axes produced = joined({batch, rows, columns});
  Axes order(rank);
  for (size_t i = 0; i < rank; ++i) order[produced[i]] = i;
  return permute(product, order);
}

std::vector<std::string_view> names_of_formats() {
  std::vector<std::string_view> names;
  for (const BlockTraits& block : all_block_formats()) names.push_back(block.name);
  return names;
}

Value build_dequantise(OpCall& call) {
  if (call[0].dtype() != DType::U8) fail("'bytes' must be u8, not {}", name_of(call[0].dtype()));
  const BlockFormat format = std::ranges::find(all_block_formats(), call.choice("format"), &BlockTraits::name)->format;
  const DType dtype = parse_dtype(call.text("dtype"));
  if (!is_float(dtype)) fail("attribute 'dtype' must be floating-point, not {}", name_of(dtype));
  return dtype == DType::F64 ? convert(dequantise(call[0], format), dtype) : dequantise(call[0], format, dtype);
}

}  // namespace

Value matmul(Value a, Value b) {
  require_rank(a, "a", 1);
  require_rank(b, "b", 1);
  const Value left = a.rank() == 1 ? unsqueeze(a, 0) : a;
  const Value right = b.rank() == 1 ? unsqueeze(b, 1) : b;
  within(fmt::format("cannot multiply {} by {}", format_shape(a.shape()), format_shape(b.shape())), [&] {
    if (left.dim(-1) != right.dim(-2)) fail("the inner sizes {} and {} differ", left.dim(-1), right.dim(-2));
    broadcast_shapes(part_of(left.shape(), 0, left.rank() - 2), part_of(right.shape(), 0, right.rank() - 2));
  });
  const Value product = batched_product(left, right);
  Axes added;
  if (a.rank() == 1) added.push_back(product.rank() - 2);
  if (b.rank() == 1) added.push_back(product.rank() - 1);
  return squeeze(product, added);
}

Value linear(Value x, Value w, Value bias) {
  require_rank(x, "x", 1);
  require_rank(w, "w", 1, 2);
  if (x.dim(-1) != w.dim(-1)) {
    fail("x {} has {} features, but w {} takes {}: w is [out, in]", format_shape(x.shape()), x.dim(-1),
         format_shape(w.shape()), w.dim(-1));
  }
  const Value product = contract(x, w, 0, 1);
  return bias ? product + within("b", [&] { return broadcast(widen(bias), product.shape()); }) : product;
}

std::vector<Op> product_ops() {
  return {
      {"matmul",
       "a, b",
       {},
       Typing::Same,
       "The matrix product: batched, broadcasting, and for vectors too.",
       [](OpCall& call) { return matmul(call[0], call[1]); }},
      {"linear",
       "x, w, b?",
       {},
       Typing::Same,
       "x w^T + b, for w[out, in], over any leading axes of x.",
       [](OpCall& call) { return linear(call[0], call[1], call[2]); }},
      {"einsum",
       "x...",
       {{"equation", AttributeType::Text, "", true}},
       Typing::Same,
       R"(Sums of products in Einstein's notation, such as "bij,bjk->bik". It multiplies from left to right.)",
       [](OpCall& call) { return einsum(call.text("equation"), call.args()); }},
      {"dequantise",
       "bytes:other",
       {one_of("format", "", names_of_formats()), {"dtype", AttributeType::Text, R"("f32")"}},
       Typing::AsBuilt,
       "The floats in the blocks along the last axis of u8 bytes. Products and take decode them as they load.",
       build_dequantise},
  };
}

}  // namespace gradc
