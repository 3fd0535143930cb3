#include "backends/vulkan/codegen/shader_writer.h"

namespace gradc::vulkan {

void lower(const CumulativeKernel& kernel, Lowering& lowering) {
  constexpr int kThreads = 128;
  constexpr int64_t kShortPiece = 32;
  const int64_t lines = kernel.outer * kernel.inner;
  // Whole lines are walked where they alone fill the device, and are too short to lose much to rounding.
  const bool is_whole = lines >= int64_t{kThreads} * lowering.device.compute_units ? kernel.length <= 1024
                                                                                   : kernel.length <= 4 * kShortPiece;
  const int64_t piece = is_whole ? kernel.length : kShortPiece;
  const int64_t pieces = ceil_div(kernel.length, piece);

  const auto walk = [&](std::optional<BufferId> totals, std::optional<BufferId> carries,
                        std::optional<BufferId> output) {
    ShaderWriter shader(lowering, kThreads);
    shader.reach(lines * kernel.length);
    shader.dispatch(CumulativeParameters{.walkers = lines * pieces,
                                         .length = kernel.length,
                                         .inner = kernel.inner,
                                         .piece = piece,
                                         .value = shader.type(kernel.dtype),
                                         .multiplies = kernel.function == Function::Mul,
                                         .load = shader.loader(kernel.dtype),
                                         .store = shader.storer(kernel.dtype),
                                         .input = shader.buffer(kernel.input),
                                         .totals = shader.buffer(totals),
                                         .carries = shader.buffer(carries),
                                         .output = shader.buffer(output)},
                    ceil_div(lines * pieces, kThreads), 64 * static_cast<double>(lines * kernel.length));
  };
  if (is_whole) return walk({}, {}, kernel.output);

  const BufferId totals = lowering.add_scratch(lines * pieces * size_of(kernel.dtype));
  walk(totals, {}, {});
  lowering.barrier();
  // Each element is read before it is written, so the totals are scanned in place.
  lower(CumulativeKernel{kernel.outer, pieces, kernel.inner, kernel.dtype, totals, totals, kernel.function}, lowering);
  lowering.barrier();
  walk({}, totals, kernel.output);
}

}  // namespace gradc::vulkan
