#include <algorithm>

#include "backends/vulkan/codegen/body_writer.h"

namespace gradc::vulkan {

void lower(const MapKernel& kernel, Lowering& lowering, bool is_cancellable) {
  const Capabilities& device = lowering.device;
  const AxisRange all{0, kernel.space.size()};
  const int64_t count = element_count(kernel.space);
  const int64_t cost = cost_of(kernel.body);
  const int threads = std::min(device.max_threads, 256);

  // A thread takes several elements only when there are plenty, and while the unrolled code stays small.
  const int64_t spare = std::min(count / (int64_t{threads} * device.compute_units), 2048 / cost);
  const int lanes = spare >= 4 && gains_from_quads(kernel.body, kernel.space, all) ? 4 : 1;
  const int items = lanes == 1 && spare >= 8 && !device.is_software ? 4 : 1;

  ShaderWriter shader(lowering, threads);
  if (is_cancellable) shader.use_status();
  const BodyWriter writer(shader, kernel.body, Indexer(shader, kernel.space, {{"at.element", all}}), lanes);
  shader.dispatch(
      MapParameters{
          .count = count, .items = items, .lanes = lanes, .is_cancellable = is_cancellable, .body = writer.write_all()},
      ceil_div(count, int64_t{threads} * items * lanes), static_cast<double>(count) * static_cast<double>(cost));
}

}  // namespace gradc::vulkan
