#include "compiler/kernel_rewrites.h"

#include <algorithm>

namespace gradc::compiler {
namespace {

// `body`, the sum of `term` over a row, and then the epilogue on that sum.
Body sum_then(Body body, ValueId term, const Body& epilogue) {
  const ValueId sum = body.add({inst::Reduce{Function::Add}, body.code[term].type, {term}});
  std::vector<ValueId> moved;
  for (Instruction instruction : epilogue.code) {
    for (ValueId& arg : instruction.args) arg = moved[arg];
    moved.push_back(instruction.is<inst::Accumulator>() ? sum : body.add(std::move(instruction)));
  }
  for (const Store& store : epilogue.stores) body.stores.push_back({store.access, moved[store.value]});
  return body;
}

}  // namespace

ContractionKernel with_operands_swapped(ContractionKernel kernel) {
  const auto swap_groups = [&](std::vector<int64_t>& values) {
    const auto at = [&](size_t axis) { return values.begin() + static_cast<ptrdiff_t>(axis); };
    std::rotate(at(kernel.rows().first), at(kernel.columns().first), at(kernel.columns().end));
  };
  const auto swap_strides = [&](Affine& affine) { swap_groups(affine.strides); };
  swap_groups(kernel.space);
  for_each_affine(kernel.a, swap_strides);
  for_each_affine(kernel.b, swap_strides);
  for_each_affine(kernel.epilogue, swap_strides);
  std::swap(kernel.a, kernel.b);
  std::swap(kernel.row_axes, kernel.column_axes);
  return kernel;
}

RowKernel as_row_kernel(const ContractionKernel& kernel) {
  Body body;
  const ValueId term =
      body.add({inst::Apply{Function::Mul}, compute_type(kernel.a.dtype), {body.load(kernel.a), body.load(kernel.b)}});
  return {kernel.space, kernel.depth().first, sum_then(std::move(body), term, kernel.epilogue)};
}

RowKernel sum_of_splits(const ContractionKernel& kernel, BufferId partial_sums, int64_t splits) {
  const size_t outer_axes = kernel.depth().first;
  Shape space = kernel.space;
  space.resize(outer_axes);
  Access partial_sum{partial_sums, compute_type(kernel.a.dtype), {0, contiguous_strides(space)}};
  partial_sum.element.strides.push_back(element_count(space));
  space.push_back(splits);

  Body epilogue = kernel.epilogue;
  for_each_affine(epilogue, [&](Affine& affine) { affine.strides.resize(outer_axes + 1); });
  Body body;
  const ValueId term = body.load(partial_sum);
  return {space, outer_axes, sum_then(std::move(body), term, epilogue)};
}

PaddedCopy padded_copy(Access operand, const Shape& space, size_t axis, int lanes, BufferId target) {
  // The axes that it moves along, with `axis` last.
  std::vector<size_t> order;
  for (size_t other = 0; other < space.size(); ++other) {
    bool moves = false;
    for_each_affine(operand, [&](const Affine& affine) { moves |= affine.strides[other] != 0; });
    if (other != axis && moves) order.push_back(other);
  }
  order.push_back(axis);
  const auto reordered = [&](const std::vector<int64_t>& values) {
    std::vector<int64_t> picked(order.size());
    std::ranges::transform(order, picked.begin(), [&](size_t source) { return values[source]; });
    return picked;
  };

  PaddedCopy copy{{reordered(space), {}}, {target, operand.dtype, Affine::constant(space.size(), 0)}};
  copy.kernel.space.back() = round_up(space[axis], lanes);
  const Affine element{0, contiguous_strides(copy.kernel.space)};
  for (size_t i = 0; i < order.size(); ++i) copy.access.element.strides[order[i]] = element.strides[i];
  for_each_affine(operand, [&](Affine& affine) { affine.strides = reordered(affine.strides); });
  operand.guards.push_back({Affine::along(order.size(), order.size() - 1), space[axis]});
  copy.kernel.body.stores.push_back({{target, operand.dtype, element}, copy.kernel.body.load(operand)});
  return copy;
}

}  // namespace gradc::compiler
