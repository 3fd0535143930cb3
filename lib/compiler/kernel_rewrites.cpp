#include "compiler/kernel_rewrites.h"

#include <algorithm>
#include <numeric>

namespace gradc::compiler {
namespace {

// `body`, the sum of `term` over a row, and then the epilogue on that sum.
Body sum_then(Body body, ValueId term, const Body& epilogue) {
  const ValueId sum = body.add({inst::Reduce{Function::Add}, body.code[term].type, {term}});
  return followed_by(std::move(body), sum, epilogue);
}

std::vector<int64_t> picked(const std::vector<int64_t>& values, const std::vector<size_t>& axes) {
  std::vector<int64_t> result(axes.size());
  std::ranges::transform(axes, result.begin(), [&](size_t axis) { return values[axis]; });
  return result;
}

}  // namespace

Body followed_by(Body body, ValueId sum, const Body& epilogue) {
  std::vector<ValueId> moved;
  for (Instruction instruction : epilogue.code) {
    for (ValueId& arg : instruction.args) arg = moved[arg];
    moved.push_back(instruction.is<inst::Accumulator>() ? sum : body.add(std::move(instruction)));
  }
  for (const Store& store : epilogue.stores) body.stores.push_back({store.access, moved[store.value]});
  return body;
}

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

RowKernel with_rows_in_stored_order(RowKernel kernel) {
  std::vector<size_t> order(kernel.space.size());
  std::iota(order.begin(), order.end(), 0);
  const std::vector<int64_t>& stored = kernel.body.stores.front().access.element.strides;
  std::ranges::stable_sort(std::span(order).first(kernel.outer_axes), std::greater(),
                           [&](size_t axis) { return std::abs(stored[axis]); });
  kernel.space = picked(kernel.space, order);
  for_each_affine(kernel.body, [&](Affine& affine) { affine.strides = picked(affine.strides, order); });
  return kernel;
}

MapKernel with_rows_unrolled(const RowKernel& kernel) {
  const int64_t length = kernel.inner().extent_in(kernel.space);
  std::vector<Body> at_element(length, kernel.body);
  for (int64_t element = 0; element < length; ++element) {
    for_each_affine(at_element[element], [&](Affine& affine) {
      int64_t rest = element;
      for (size_t axis = kernel.space.size(); axis-- > kernel.outer_axes; rest /= kernel.space[axis])
        affine.offset += rest % kernel.space[axis] * affine.strides[axis];
      affine.strides.resize(kernel.outer_axes);
    });
  }

  const std::vector<bool> varies = varies_in_row(kernel);
  Body body;
  std::vector<std::vector<ValueId>> copies;  // Of each value, for each element.
  for (const ValueId id : kernel.body.values()) {
    const Instruction& original = kernel.body.code[id];
    std::vector<ValueId> made;
    if (const auto* reduce = original.as<inst::Reduce>()) {
      ValueId total = body.add({inst::Constant{identity_of(reduce->function, original.type)}, original.type});
      for (const ValueId term : copies[original.args[0]])
        total = body.add({inst::Apply{reduce->function}, original.type, {total, term}});
      made = {total};
    } else {
      for (int64_t element = 0; element < (varies[id] ? length : 1); ++element) {
        Instruction instruction = at_element[element].code[id];
        for (ValueId& arg : instruction.args) arg = copies[arg][element];
        made.push_back(body.add(std::move(instruction)));
      }
    }
    made.resize(length, made.front());
    copies.push_back(std::move(made));
  }
  for (const Store& store : at_element[0].stores) body.stores.push_back({store.access, copies[store.value][0]});
  return {{kernel.space.begin(), kernel.space.begin() + static_cast<ptrdiff_t>(kernel.outer_axes)}, std::move(body)};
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

PaddedCopy padded_copy(Access operand, const Shape& space, AxisRange group, int lanes, BufferId target) {
  // The axes that it moves along, with the group last.
  std::vector<size_t> order;
  for (size_t other = 0; other < space.size(); ++other) {
    bool moves = false;
    for_each_affine(operand, [&](const Affine& affine) { moves |= affine.strides[other] != 0; });
    if (moves && (other < group.first || other >= group.end)) order.push_back(other);
  }
  const size_t outer_axes = order.size();
  for (size_t axis = group.first; axis < group.end; ++axis) order.push_back(axis);
  MapKernel lines{picked(space, order), {}};
  const int64_t length = group.extent_in(space);
  const int64_t pitch = round_up(length, lanes);
  const int64_t count = element_count(lines.space) / length;
  Affine element{0, contiguous_strides(lines.space)};
  for (size_t axis = 0; axis < outer_axes; ++axis) element.strides[axis] = element.strides[axis] / length * pitch;
  PaddedCopy copy{
      {}, count * pitch * size_of(operand.dtype), {target, operand.dtype, Affine::constant(space.size(), 0)}};
  for (size_t i = 0; i < order.size(); ++i) copy.access.element.strides[order[i]] = element.strides[i];

  for_each_affine(operand, [&](Affine& affine) { affine.strides = picked(affine.strides, order); });
  if (order.size() == outer_axes + 1) {
    lines.space.back() = pitch;
    operand.guards.push_back({Affine::along(order.size(), outer_axes), length});
  } else if (pitch > length) {
    const Body zeros{{{inst::Constant{}, compute_type(operand.dtype)}},
                     {{{target, operand.dtype, {length, {pitch, 1}}}, ValueId(0)}}};
    copy.kernels.push_back({{count, pitch - length}, zeros});
  }
  lines.body.stores.push_back({{target, operand.dtype, element}, lines.body.load(operand)});
  copy.kernels.push_back(std::move(lines));
  return copy;
}

std::optional<Slide> merge_slide(Access& windows, const Shape& space, size_t position, size_t tap) {
  const std::vector<int64_t>& strides = windows.element.strides;
  if (strides[position] <= 0 || strides[tap] <= 0) return std::nullopt;
  const int64_t unit = std::gcd(strides[position], strides[tap]);
  const Slide slide{strides[position] / unit, strides[tap] / unit, space[tap]};
  bool is_even = true;
  for_each_affine(windows, [&](Affine& affine) {
    int64_t& step = affine.strides[position];
    is_even &= step % slide.stride == 0 && step / slide.stride * slide.dilation == affine.strides[tap];
    step /= slide.stride;
    affine.strides[tap] = 0;
  });
  return is_even ? std::optional(slide) : std::nullopt;
}

bool multiplies_blocks(const ContractionKernel& kernel) {
  const Access& b = kernel.b;
  if (!b.format || kernel.a.format || kernel.batch_axes != 0 || kernel.depth_axes != 1) return false;
  const auto is_whole = [run = std::max(traits_of(*b.format).elements, kShortestRun)](int64_t elements) {
    return elements % run == 0;
  };
  return b.guards.empty() && kernel.a.guards.empty() && b.element.strides.back() == 1 &&
         is_whole(kernel.space.back()) && is_whole(b.element.offset) &&
         std::all_of(b.element.strides.begin(), b.element.strides.end() - 1, is_whole);
}

bool is_channelwise(const ContractionKernel& kernel) {
  constexpr int64_t kMostTaps = 1024;
  return kernel.batch_axes == 1 && kernel.row_axes > 0 && kernel.column_axes == 0 && kernel.depth_axes > 0 &&
         kernel.depth().extent_in(kernel.space) <= kMostTaps && kernel.b.guards.empty() && !kernel.b.format &&
         (kernel.a.element.strides[0] == 1 || kernel.depth_axes > 1 || !kernel.a.guards.empty());
}

}  // namespace gradc::compiler
