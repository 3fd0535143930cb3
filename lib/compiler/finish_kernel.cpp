#include "compiler/lower.h"

#include <algorithm>
#include <utility>
#include "compiler/kernel_rewrites.h"

namespace gradc::compiler {
namespace {

void drop_dead_code(Body& body) {
  std::vector<bool> live(body.code.size());
  for (const Store& store : body.stores) live[store.value] = true;
  for (size_t i = body.code.size(); i-- > 0;) {
    if (!live[i]) continue;
    for (const ValueId arg : body.code[i].args) live[arg] = true;
  }
  std::vector<Instruction> code = std::exchange(body.code, {});
  std::vector<ValueId> moved(code.size());
  for (size_t i = 0; i < code.size(); ++i) {
    if (!live[i]) continue;
    for (ValueId& arg : code[i].args) arg = moved[arg];
    moved[i] = body.add(std::move(code[i]));
  }
  for (Store& store : body.stores) store.value = moved[store.value];
}

void merge_axes(LoopNest& nest) {
  std::vector<Affine*> indices;
  const auto collect = [&](Affine& index) { indices.push_back(&index); };
  for_each_affine(nest.body, collect);
  for (Access& operand : nest.operands) for_each_affine(operand, collect);

  Space& space = nest.space;
  for (size_t group = space.groups(); group-- > 0;) {
    for (size_t inner = space.start_of(group + 1); inner-- > space.start_of(group) + 1;) {
      const auto is_even = [&](const Affine* index) {
        return index->strides[inner - 1] == index->strides[inner] * space.extents()[inner];
      };
      if (!std::ranges::all_of(indices, is_even)) continue;
      space.merge(inner - 1);
      for (Affine* index : indices) index->strides.erase(index->strides.begin() + static_cast<ptrdiff_t>(inner) - 1);
    }
  }
}

}  // namespace

Kernel finish_kernel(LoopNest nest, const VirtualBuffers& buffers, const std::vector<bool>& is_loaded) {
  std::erase_if(nest.body.stores, [&](const Store& store) { return !is_loaded[buffers.node_in(store.access.buffer)]; });
  // A store rounds by itself.
  for (Store& store : nest.body.stores) {
    const Instruction& value = nest.body.code[store.value];
    if (value.is<inst::Narrow>() && value.is_rounded_to(store.access.dtype)) store.value = value.args[0];
  }
  drop_dead_code(nest.body);
  merge_axes(nest);
  std::ranges::sort(nest.nodes);
  nest.nodes.erase(std::unique(nest.nodes.begin(), nest.nodes.end()), nest.nodes.end());

  const Space& space = nest.space;
  const auto axes = [&](size_t group) { return space.start_of(group + 1) - space.start_of(group); };
  if (!nest.operands.empty()) {
    ContractionKernel product{space.extents(),  axes(0),          axes(1),          axes(2),
                              axes(3),          nest.operands[0], nest.operands[1], std::move(nest.body),
                              nest.may_quantise};
    if (product.a.format && !product.b.format) product = with_operands_swapped(std::move(product));
    return {std::move(product), std::move(nest.nodes)};
  }
  if (space.groups() == 1) {
    return {.work = MapKernel{space.extents(), std::move(nest.body)},
            .nodes = std::move(nest.nodes),
            .update = nest.update};
  }
  return {RowKernel{space.extents(), axes(0), std::move(nest.body)}, std::move(nest.nodes)};
}

}  // namespace gradc::compiler
