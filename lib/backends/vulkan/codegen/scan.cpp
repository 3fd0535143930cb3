#include "backends/vulkan/codegen/shader_writer.h"

namespace gradc::vulkan {

void lower(const ScanKernel& kernel, Lowering& lowering) {
  constexpr int kThreads = 128;
  constexpr int64_t kShortPiece = 32;
  const int64_t lines = kernel.outer * kernel.inner;
  // Whole lines are walked where they alone fill the device, and are too short to lose much to rounding.
  const bool is_whole = lines >= int64_t{kThreads} * lowering.device.compute_units ? kernel.length <= 1024
                                                                                   : kernel.length <= 4 * kShortPiece;
  const int64_t piece = is_whole ? kernel.length : kShortPiece;
  const int64_t pieces = ceil_div(kernel.length, piece);

  const auto walk = [&](const std::vector<std::pair<std::string_view, BufferId>>& buffers) {
    ShaderWriter shader(lowering, kThreads);
    shader.reach(lines * kernel.length);
    shader.define_size("WALKERS", lines * pieces);
    shader.define_size("LENGTH", kernel.length);
    shader.define_size("INNER", kernel.inner);
    shader.define_size("PIECE", piece);
    shader.define("Value", shader.type(kernel.dtype));
    shader.define("LOAD", shader.loader(kernel.dtype));
    shader.define("STORE", shader.storer(kernel.dtype));
    shader.define("INPUT", shader.buffer(kernel.input));
    for (const auto& [name, buffer] : buffers) shader.define(name, shader.buffer(buffer));
    shader.dispatch("scan.comp", ceil_div(lines * pieces, kThreads), 64 * static_cast<double>(lines * kernel.length));
  };
  if (is_whole) return walk({{"OUTPUT", kernel.output}});

  const BufferId totals = lowering.add_scratch(lines * pieces * size_of(kernel.dtype));
  walk({{"TOTALS", totals}});
  lowering.barrier();
  // Each element is read before it is written, so the totals are scanned in place.
  lower(ScanKernel{kernel.outer, pieces, kernel.inner, kernel.dtype, totals, totals}, lowering);
  lowering.barrier();
  walk({{"CARRIES", totals}, {"OUTPUT", kernel.output}});
}

}  // namespace gradc::vulkan
