#include "backends/vulkan/codegen/product_operands.h"

#include <fmt/format.h>

#include <optional>

namespace gradc::vulkan {

std::string write_loader(const Operand& operand, const ContractionKernel& kernel, Units units, ShaderWriter& shader) {
  const Access& access = operand.access;
  const Indexer indexer(shader, kernel.space, {{"batch", kernel.batch()}, operand.own, {"depth", kernel.depth()}});
  const auto own_stride = plain_stride(access.element, kernel.space, operand.own.axes);
  const auto depth_stride = plain_stride(access.element, kernel.space, kernel.depth());
  std::string code =
      fmt::format("Run load_{}(Index {}, Index depth, ivec2 skip) {{\n", operand.name, operand.own.position);
  const auto skip = [&](std::string_view position, std::string_view distance, std::optional<int64_t> stride) {
    if (stride && access.guards.empty() && !access.format) {
      return fmt::format(" + uint64_t(int64_t({}) * {}l)", distance, *stride * size_of(access.dtype));
    }
    add_line(code, "{} += {};", position, distance);
    return std::string();
  };
  std::string shift = skip(operand.own.position, "skip.x", own_stride);
  shift += skip("depth", "skip.y", depth_stride);
  std::string place = fmt::format("{}, {}", shader.buffer(access.buffer), indexer.index(access.element));
  if (!shift.empty()) place = fmt::format("anchor({}, {}){}, 0", place, size_of(access.dtype), shift);

  std::string run = fmt::format("Run({}({}))", shader.loader(access, operand.lanes), place);
  if (units != Units::Plain) {
    run = operand.lanes == 1 ? fmt::format("Run(load_bits16({}), 0, 0, 0)", place)
                             : fmt::format("load8_bits16({})", place);
  }
  if (!access.guards.empty()) run = fmt::format("{} ? {} : Run(0)", indexer.holds(access.guards), run);
  add_line(code, "return {};\n}}", run);
  return code;
}

PackedOperand::PackedOperand(const Operand& b, const ContractionKernel& kernel, const ProductShape& shape,
                             const Tiling& tiling, Lowering& lowering)
    : depth_(round_up(shape.depth, tiling.depth)), size_(shape.packed_size(tiling, lowering.device)) {
  constexpr int kThreads = 128;
  const auto pack = [&](BufferId target, Lowering& packing) {
    buffer_ = target;
    ShaderWriter shader(packing, kThreads);
    shader.use_matrices(shape.dtype);
    shader.dispatch(PackParameters{.b = parameters_in(shader),
                                   .columns = shape.columns,
                                   .depth = shape.depth,
                                   .along_depth = b.along_depth,
                                   .lanes = b.lanes,
                                   .operands = write_loader(b, kernel, Units::Packed, shader)},
                    ceil_div(size_, 8 * kThreads), static_cast<double>(size_));
  };
  lowering.add_derived(b.access.buffer, size_ * size_of(shape.dtype), pack);
}

PackedParameters PackedOperand::parameters_in(ShaderWriter& shader) const {
  shader.reach(size_);
  return {.packed = shader.buffer(buffer_), .packed_depth = depth_};
}

}  // namespace gradc::vulkan
