#include "backends/vulkan/codegen/lowering.h"

#include <algorithm>
#include <memory>

#include "backends/vulkan/codegen/shader_writer.h"
#include "compiler/kernel_rewrites.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace gradc::vulkan {
namespace {

std::vector<Access*> accesses_of(Kernel& kernel) {
  std::vector<Access*> accesses;
  const auto collect = [&](Access& access) { accesses.push_back(&access); };
  if (auto* map = std::get_if<MapKernel>(&kernel.work)) for_each_access(map->body, collect);
  if (auto* row = std::get_if<RowKernel>(&kernel.work)) for_each_access(row->body, collect);
  if (auto* product = std::get_if<ContractionKernel>(&kernel.work)) {
    accesses = {&product->a, &product->b};
    for_each_access(product->epilogue, collect);
    if (product->prologue) for_each_access(product->prologue->body, collect);
  }
  return accesses;
}

// Moves where the kernel starts in each buffer from its accesses to the buffer's address. What stays behind tells only
// how the accesses are aligned.
std::map<BufferId, int64_t> take_offsets(Kernel& kernel) {
  std::map<BufferId, std::vector<Access*>> by_buffer;
  for (Access* access : accesses_of(kernel)) by_buffer[access->buffer].push_back(access);
  std::map<BufferId, int64_t> shifts;
  for (const auto& [buffer, accesses] : by_buffer) {
    const auto offset_of = [](const Access* access) { return access->element.offset; };
    const int64_t first = offset_of(std::ranges::min(accesses, {}, offset_of));
    if (first <= 0 || std::ranges::any_of(accesses, [](const Access* access) { return access->format.has_value(); }))
      continue;
    const bool is_lone_and_odd = accesses.size() == 1 && first % 4 != 0;
    const int64_t widest_run = size_of(accesses[0]->dtype) == 1 ? 16 : 8;
    const int64_t shift = first - (is_lone_and_odd ? 1 : first % widest_run);
    for (Access* access : accesses) access->element.offset -= shift;
    shifts[buffer] = shift * size_of(accesses[0]->dtype);
  }
  return shifts;
}

}  // namespace

std::optional<Access> Lowering::add_padded_copy(const Access& operand, const Shape& space, AxisRange group, int lanes,
                                                int64_t most_bytes) {
  const compiler::PaddedCopy copy = compiler::padded_copy(operand, space, group, lanes, next_scratch());
  if (copy.bytes > std::min(most_bytes, device.max_allocation / 4)) return std::nullopt;
  add_derived(operand.buffer, copy.bytes, [&](BufferId, Lowering& filling) {
    for (const MapKernel& kernel : copy.kernels) lower(kernel, filling);
  });
  return copy.access;
}

BufferId Lowering::add_derived(BufferId source, int64_t bytes, const std::function<void(BufferId, Lowering&)>& fill) {
  const BufferId target = add_scratch(bytes);
  const bool is_kept = context.is_weight(source);
  Lowering packing{device, context, status};
  fill(target, is_kept ? packing : *this);
  if (is_kept) scratch.back() = {bytes, source, std::move(packing.dispatches)};
  return target;
}

PlanContext context_of(const Plan& plan) {
  const auto weights = std::make_shared<const std::vector<bool>>(plan.find_weights());
  PlanContext context{.may_fail = plan.has_checks,
                      .is_weight = [weights](BufferId id) -> bool { return (*weights)[id]; }};
  for (const BufferId id : BufferId::below(plan.buffers.size())) {
    if (context.is_weight(id)) context.weight_bytes += plan.buffers[id].bytes;
  }
  return context;
}

Lowering lower_kernel(Kernel kernel, const Capabilities& device, const PlanContext& context) {
  BufferId last;
  for (const BufferId buffer : buffers_read(kernel)) last = std::max(last, buffer);
  for (const BufferId buffer : buffers_written(kernel)) last = std::max(last, buffer);
  Lowering lowering{device, context, BufferId(last.number() + 1)};
  lowering.shifts = take_offsets(kernel);
  lowering.update = kernel.update;
  if (kernel.update) lowering.updated = buffers_written(kernel)[0];
  if (kernel.is_commit || (kernel.update && std::holds_alternative<MapKernel>(kernel.work))) {
    lower(std::get<MapKernel>(kernel.work), lowering, context.may_fail);
  } else {
    visit_cases(
        kernel.work, [](const LoopMarker auto&) {},
        [](const FourierKernel&) { fail_system("internal error: a Fourier transform was not decomposed"); },
        [&](const auto& work) { lower(work, lowering); });
  }
  return lowering;
}

Shader loop_shader(const Capabilities& device) {
  constexpr int kThreads = 128;
  Lowering lowering{device, {}, {}};
  ShaderWriter shader(lowering, kThreads);
  shader.dispatch(LoopParameters{.loop = shader.buffer(BufferId(0)), .advance = shader.buffer(BufferId(1))}, 1, 1);
  return lowering.dispatches[0].shader;
}

Target target_for(const Capabilities& device) {
  Target target;
  target.alignment = kBufferAlignment;
  target.largest_block = device.max_allocation;
  target.overlaps_kernels = true;
  target.longest_row = int64_t{1} << 16;
  target.rows_to_fill = int64_t{2} * device.compute_units;
  target.shortest_split_row = int64_t{1} << 13;
  target.columns_side_by_side = 32;
  target.guards_in_contractions = true;
  target.longest_prologue = longest_prologue(device);
  target.has_attention = [device](const AttentionShape& shape) { return has_attention_kernel(shape, device); };
  return target;
}

}  // namespace gradc::vulkan
