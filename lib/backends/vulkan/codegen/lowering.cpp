#include "backends/vulkan/codegen/lowering.h"

#include <algorithm>

namespace gradc::vulkan {

Lowering lower_kernel(const Kernel& kernel, const Capabilities& device, const PlanContext& context) {
  BufferId last;
  for (const BufferId buffer : buffers_read(kernel)) last = std::max(last, buffer);
  for (const BufferId buffer : buffers_written(kernel)) last = std::max(last, buffer);
  Lowering lowering{device, context, BufferId(last.number() + 1)};
  if (kernel.is_commit) {
    lower(std::get<MapKernel>(kernel.work), lowering, context.may_fail);
  } else {
    std::visit([&](const auto& work) { lower(work, lowering); }, kernel.work);
  }
  return lowering;
}

double multiply_adds(const Kernel& kernel) {
  const auto* product = std::get_if<ContractionKernel>(&kernel.work);
  if (product == nullptr) return 0;
  double count = 1;
  for (const int64_t extent : product->space) count *= static_cast<double>(extent);
  return count;
}

Target target_for(const Capabilities& device) {
  Target target;
  target.alignment = kBufferAlignment;
  target.largest_block = device.max_allocation;
  target.overlaps_kernels = true;
  target.longest_row = int64_t{1} << 16;
  target.rows_to_fill = int64_t{2} * device.compute_units;
  target.shortest_split_row = int64_t{1} << 13;
  target.guards_in_contractions = true;
  target.has_attention = [device](const AttentionShape& shape) { return has_attention_kernel(shape, device); };
  return target;
}

}  // namespace gradc::vulkan
