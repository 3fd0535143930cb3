#include "compiler/move_kernels.h"
#include "compiler/passes.h"

namespace gradc::compiler {
namespace {

// The scatter with a base, if the map only adds a whole buffer to its sums.
std::optional<ScatterKernel> with_base(ScatterKernel scatter, const MapKernel& map) {
  const Body& body = map.body;
  if (body.code.size() != 3 || body.count<inst::Load>() != 2 || body.stores.size() != 1 ||
      element_count(map.space) != scatter.outer * scatter.length * scatter.inner)
    return std::nullopt;
  const Instruction& sum = body.code[body.stores[0].value];
  if (!sum.is<inst::Apply>() || sum.as<inst::Apply>()->function != Function::Add) return std::nullopt;

  const auto is_whole = [&](const Access& access) {
    return access == Access{access.buffer, scatter.updates.dtype, {0, contiguous_strides(map.space)}};
  };
  const Access& left = *body.code[sum.args[0]].source();
  const Access& right = *body.code[sum.args[1]].source();
  const Access& result = body.stores[0].access;
  if (!is_whole(left) || !is_whole(right) || !is_whole(result) || left.buffer == right.buffer) return std::nullopt;
  scatter.base = left.buffer == scatter.output ? right.buffer : left.buffer;
  scatter.output = result.buffer;
  return scatter;
}

}  // namespace

void attach_bases(FusedKernels& fused, const Program& program, const Target& target) {
  const auto could_take_base = [&](const Kernel& kernel) {
    const auto* scatter = std::get_if<ScatterKernel>(&kernel.work);
    return scatter != nullptr && !scatter->base && target.takes_base(*scatter);
  };
  if (std::ranges::none_of(fused.kernels, could_take_base)) return;
  move_into_readers(fused, program, [&](const Kernel& kernel, const std::vector<size_t>& readers) {
    Kernel& reader = fused.kernels[readers[0]];
    const auto* map = std::get_if<MapKernel>(&reader.work);
    // Only a map may write a part of a concat, or a slice in place.
    if (!could_take_base(kernel) || readers.size() > 1 || map == nullptr || reader.update ||
        program.graph[reader.nodes.back()].is<prim::Concat>())
      return false;
    std::optional<ScatterKernel> joined = with_base(std::get<ScatterKernel>(kernel.work), *map);
    if (!joined) return false;
    reader.nodes = nodes_of_both(kernel, reader);
    reader.work = std::move(*joined);
    return true;
  });
}

}  // namespace gradc::compiler
