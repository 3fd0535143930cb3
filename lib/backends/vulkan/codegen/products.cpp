#include "backends/vulkan/codegen/products.h"

#include "backends/vulkan/codegen/body_writer.h"
#include "compiler/kernel_rewrites.h"

namespace gradc::vulkan {

void multiply_in_splits(const ContractionKernel& kernel, int64_t splits, Lowering& lowering, const Multiply& multiply) {
  if (splits == 1) {
    return multiply(kernel.epilogue, kernel.space,
                    {{"batch", kernel.batch()}, {"at.row", kernel.rows()}, {"at.column", kernel.columns()}});
  }
  Shape space = {splits};
  for (const AxisRange axes : {kernel.batch(), kernel.rows(), kernel.columns()})
    space.push_back(axes.extent_in(kernel.space));
  const DType type = compute_type(kernel.a.dtype);
  const BufferId partial_sums = lowering.add_scratch(element_count(space) * size_of(type));
  const Body keep = {{{inst::Accumulator{}, type}},
                     {{{partial_sums, type, {0, contiguous_strides(space)}}, ValueId(0)}}};
  multiply(keep, space, {{"split", {0, 1}}, {"batch", {1, 2}}, {"at.row", {2, 3}}, {"at.column", {3, 4}}});
  lowering.barrier();
  lower(compiler::sum_of_splits(kernel, partial_sums, splits), lowering);
}

int sums_at_once(int sums, const Body& epilogue, int lanes, const Capabilities& device) {
  const bool is_light = lanes == 4 && epilogue.count<inst::Load>() <= 2 && cost_of(epilogue) <= 128;
  int most = device.is_software ? 4 : is_light ? 32 : 16;
  while (sums % most != 0) most -= 4;
  return most;
}

std::string write_start_of_blocks(const ContractionKernel& kernel, ShaderWriter& shader) {
  const Indexer columns(shader, kernel.space, {{"column", kernel.columns()}});
  return fmt::format("uint64_t start_of(Index column) {{ return block_at(LAYOUT, {}, {}); }}\n",
                     shader.buffer(kernel.b.buffer), columns.index(kernel.b.element));
}

}  // namespace gradc::vulkan
