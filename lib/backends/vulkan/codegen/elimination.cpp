#include <algorithm>

#include "backends/vulkan/codegen/shader_writer.h"

namespace gradc::vulkan {
namespace {

double operations_of(const EliminationKernel& kernel) {
  return 64 * static_cast<double>(kernel.batch * kernel.rows * kernel.columns * std::min(kernel.rows, kernel.columns));
}

// False unless a thread can hold a row, and a workgroup all of them.
bool lower_in_registers(const EliminationKernel& kernel, Lowering& lowering) {
  const Capabilities& device = lowering.device;
  const int64_t threads = std::max<int64_t>(power_of_two_above(kernel.rows), device.subgroup_size);
  const int64_t row_bytes = kernel.columns * size_of(kernel.dtype);
  if (device.subgroup_size == 1 || kernel.rows < kernel.columns || threads > device.max_threads ||
      row_bytes > device.register_bytes / 2 || threads * row_bytes > 128 << 10)
    return false;
  ShaderWriter shader(lowering, static_cast<int>(threads));
  shader.use_math();
  shader.use_subgroups();
  shader.reach(kernel.batch * kernel.rows * kernel.columns);
  shader.dispatch(ShortEliminationParameters{.rows = kernel.rows,
                                             .columns = kernel.columns,
                                             .pivots = kernel.pivots,
                                             .is_symmetric = !kernel.pivots && kernel.rows == kernel.columns,
                                             .value = shader.type(kernel.dtype),
                                             .load = shader.loader(kernel.dtype),
                                             .store = shader.storer(kernel.dtype),
                                             .input = shader.buffer(kernel.input),
                                             .output = shader.buffer(kernel.output),
                                             .order = shader.buffer(kernel.order)},
                  kernel.batch, operations_of(kernel));
  return true;
}

}  // namespace

void lower(const EliminationKernel& kernel, Lowering& lowering) {
  if (lower_in_registers(kernel, lowering)) return;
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
                  kernel.batch, operations_of(kernel));
}

}  // namespace gradc::vulkan
