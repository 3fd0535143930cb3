#include "backends/vulkan/codegen/product_forms.h"

#include <algorithm>
#include <numeric>

namespace gradc::vulkan {
namespace {

using Kind = Instruction::Kind;

template <class Change>
void for_each_affine(Access& access, const Change& change) {
  // An instruction that has no access has no strides either.
  if (!access.element.strides.empty() || access.buffer != -1) change(access.element);
  for (Guard& guard : access.guards) change(guard.index);
}

template <class Change>
void for_each_affine(Body& body, const Change& change) {
  for (Instruction& instruction : body.code) for_each_affine(instruction.access, change);
  for (Store& store : body.stores) for_each_affine(store.access, change);
}

Instruction load_of(const Access& access) {
  return {.kind = Kind::Load, .type = compute_type(access.dtype), .access = access, .varies_in_row = true};
}

// `code`, the sum of its last value over a row, and then the epilogue on that sum.
Body sum_then(std::vector<Instruction> code, const Body& epilogue) {
  const auto sum = static_cast<int32_t>(code.size());
  code.push_back({.kind = Kind::Reduce, .type = code.back().type, .args = {sum - 1, -1, -1}, .stage = 1});
  std::vector<int32_t> moved;
  for (Instruction instruction : epilogue.code) {
    moved.push_back(instruction.kind == Kind::Accumulator ? sum : static_cast<int32_t>(code.size()));
    if (instruction.kind == Kind::Accumulator) continue;
    instruction.varies_in_row = false;
    instruction.stage = 0;
    for (int32_t& arg : instruction.args) {
      if (arg < 0) continue;
      arg = moved[arg];
      instruction.stage = std::max(instruction.stage, code[arg].stage);
    }
    code.push_back(std::move(instruction));
  }
  Body body{std::move(code), epilogue.stores};
  for (Store& store : body.stores) store.value = moved[store.value];
  return body;
}

}  // namespace

ProductAxes::ProductAxes(const ContractionKernel& kernel)
    : batch{"batch", 0, kernel.batch_axes},
      rows{"row", batch.end, batch.end + kernel.row_axes},
      columns{"column", rows.end, rows.end + kernel.column_axes},
      depth{"depth", columns.end, kernel.space.size()} {}

ContractionKernel oriented(ContractionKernel kernel) {
  const ProductAxes axes(kernel);
  const Affine& result = kernel.epilogue.stores.front().access.element;
  if (spread(result, kernel.space, axes.columns) <= spread(result, kernel.space, axes.rows)) return kernel;

  const auto swap_groups = [&](std::vector<int64_t>& values) {
    const auto at = [&](size_t axis) { return values.begin() + static_cast<ptrdiff_t>(axis); };
    std::rotate(at(axes.rows.first), at(axes.columns.first), at(axes.columns.end));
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

RowKernel as_rows(const ContractionKernel& kernel) {
  const Instruction product = {.kind = Kind::Apply,
                               .type = compute_type(kernel.a.dtype),
                               .function = Function::Mul,
                               .args = {0, 1, -1},
                               .varies_in_row = true};
  return {kernel.space, kernel.space.size() - kernel.depth_axes,
          sum_then({load_of(kernel.a), load_of(kernel.b), product}, kernel.epilogue)};
}

RowKernel finish_of(const ContractionKernel& kernel, BufferId partial_sums, int64_t splits) {
  const size_t outer_axes = kernel.space.size() - kernel.depth_axes;
  Shape space = kernel.space;
  space.resize(outer_axes);
  Access partial_sum{partial_sums, compute_type(kernel.a.dtype), {0, contiguous_strides(space)}};
  partial_sum.element.strides.push_back(element_count(space));
  space.push_back(splits);

  Body epilogue = kernel.epilogue;
  for_each_affine(epilogue, [&](Affine& affine) { affine.strides.resize(outer_axes + 1); });
  return {space, outer_axes, sum_then({load_of(partial_sum)}, epilogue)};
}

PackedOperand packed(const Access& operand, const Shape& space, size_t axis, int lanes) {
  // The axes that it moves along, with `axis` last.
  std::vector<size_t> order;
  for (size_t other = 0; other < space.size(); ++other) {
    const auto moves = [&](const Guard& guard) { return guard.index.strides[other] != 0; };
    const bool matters =
        operand.element.strides[other] != 0 || std::any_of(operand.guards.begin(), operand.guards.end(), moves);
    if (other != axis && matters) order.push_back(other);
  }
  order.push_back(axis);
  const auto reorder = [&](std::vector<int64_t>& values) {
    std::vector<int64_t> picked;
    picked.reserve(order.size());
    for (const size_t source : order) picked.push_back(values[source]);
    values = std::move(picked);
  };

  Shape padded = space;
  reorder(padded);
  padded.back() = round_up(padded.back(), lanes);
  Access source = operand;
  for_each_affine(source, [&](Affine& affine) { reorder(affine.strides); });
  source.guards.push_back({Affine::along(order.size(), order.size() - 1), space[axis]});
  const Access target{-1, operand.dtype, {0, contiguous_strides(padded)}};

  Access access{-1, operand.dtype, Affine::constant(space.size(), 0)};
  for (size_t i = 0; i < order.size(); ++i) access.element.strides[order[i]] = target.element.strides[i];
  return {{padded, {{load_of(source)}, {{target, 0}}}}, access, element_count(padded) * size_of(operand.dtype)};
}

}  // namespace gradc::vulkan
