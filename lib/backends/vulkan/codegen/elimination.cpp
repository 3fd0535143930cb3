#include <algorithm>

#include "backends/vulkan/codegen/shader_writer.h"

namespace gradc::vulkan {

void lower(const EliminationKernel& kernel, Lowering& lowering) {
  const Capabilities& device = lowering.device;
  const int64_t elements = kernel.rows * kernel.columns;
  const auto threads =
      static_cast<int>(std::clamp<int64_t>(power_of_two_above(elements / 4), 32, std::min(device.max_threads, 512)));
  const int64_t shared_bytes = (kernel.rows * (kernel.columns | 1) + 64) * size_of(kernel.dtype) + 256;
  ShaderWriter shader(lowering, threads);
  shader.use_math();
  shader.reach(kernel.batch * elements);
  shader.dispatch(EliminationParameters{.rows = kernel.rows,
                                        .columns = kernel.columns,
                                        .pivots = kernel.pivots,
                                        .is_shared = shared_bytes <= device.shared_bytes,
                                        .value_bytes = size_of(kernel.dtype),
                                        .value = shader.type(kernel.dtype),
                                        .load = shader.loader(kernel.dtype),
                                        .store = shader.storer(kernel.dtype),
                                        .input = shader.buffer(kernel.input),
                                        .output = shader.buffer(kernel.output),
                                        .order = shader.buffer(kernel.order)},
                  kernel.batch,
                  64 * static_cast<double>(kernel.batch * elements * std::min(kernel.rows, kernel.columns)));
}

}  // namespace gradc::vulkan
