#include "compiler/finish.h"

#include <algorithm>

namespace gradc {
namespace {

using Kind = Instruction::Kind;

void drop_dead_code(Body& body) {
  std::vector<bool> live(body.code.size());
  for (const Store& store : body.stores) live[store.value] = true;
  for (size_t i = body.code.size(); i-- > 0;) {
    for (const int32_t arg : body.code[i].args) {
      if (live[i] && arg >= 0) live[arg] = true;
    }
  }
  std::vector<int32_t> moved(body.code.size());
  std::vector<Instruction> code;
  for (size_t i = 0; i < body.code.size(); ++i) {
    if (!live[i]) continue;
    moved[i] = static_cast<int32_t>(code.size());
    for (int32_t& arg : code.emplace_back(std::move(body.code[i])).args) arg = arg >= 0 ? moved[arg] : arg;
  }
  body.code = std::move(code);
  for (Store& store : body.stores) store.value = moved[store.value];
}

void collect_indices(Access& access, std::vector<Affine*>& indices) {
  if (!access.element.strides.empty()) indices.push_back(&access.element);
  for (Guard& guard : access.guards) indices.push_back(&guard.index);
}

void merge_axes(Draft& draft) {
  std::vector<Affine*> indices;
  for (Instruction& instruction : draft.body.code) collect_indices(instruction.access, indices);
  for (Store& store : draft.body.stores) collect_indices(store.access, indices);
  for (Access& operand : draft.operands) collect_indices(operand, indices);

  Space& space = draft.space;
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

void mark_stages(Body& body, size_t outer_axes) {
  for (Instruction& instruction : body.code) {
    std::vector<Affine*> indices;
    collect_indices(instruction.access, indices);
    instruction.varies_in_row = std::ranges::any_of(
        indices, [&](const Affine* index) { return index->moves_along(outer_axes, index->strides.size()); });
    for (const int32_t arg : instruction.args) {
      if (arg < 0) continue;
      instruction.varies_in_row |= body.code[arg].varies_in_row;
      instruction.stage = std::max(instruction.stage, body.code[arg].stage);
    }
    if (instruction.kind == Kind::Reduce) {
      instruction.varies_in_row = false;
      ++instruction.stage;
    }
  }
}

}  // namespace

Kernel finish_kernel(Draft draft, const std::vector<bool>& is_loaded) {
  std::erase_if(draft.body.stores, [&](const Store& store) { return !is_loaded[store.access.buffer]; });
  // A store rounds by itself.
  for (Store& store : draft.body.stores) {
    const Instruction& value = draft.body.code[store.value];
    if (value.kind == Kind::Narrow && value.access.dtype == store.access.dtype) store.value = value.args[0];
  }
  drop_dead_code(draft.body);
  merge_axes(draft);
  std::ranges::sort(draft.nodes);
  draft.nodes.erase(std::unique(draft.nodes.begin(), draft.nodes.end()), draft.nodes.end());

  const Space& space = draft.space;
  const auto axes = [&](size_t group) { return space.start_of(group + 1) - space.start_of(group); };
  if (!draft.operands.empty()) {
    return {ContractionKernel{space.extents(), axes(0), axes(1), axes(2), axes(3), draft.operands[0], draft.operands[1],
                              std::move(draft.body)},
            std::move(draft.nodes)};
  }
  if (space.groups() == 1) return {MapKernel{space.extents(), std::move(draft.body)}, std::move(draft.nodes)};
  mark_stages(draft.body, axes(0));
  return {RowKernel{space.extents(), axes(0), std::move(draft.body)}, std::move(draft.nodes)};
}

}  // namespace gradc
