// Decoding a token is a chain of products with vectors, and on a GPU each link costs more than its work. These passes
// take the small kernels between the products out of that chain.
#include <algorithm>

#include "compiler/kernel_rewrites.h"
#include "compiler/move_kernels.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"

namespace gradc::compiler {
namespace {

bool is_vector_product(const Graph& graph, const Node& node) {
  return node.is<prim::Contract>() && graph[beneath_views(graph, node.args[1])].is<prim::Dequantise>() &&
         graph[node.args[0]].size() == terms_of(node, graph[node.args[0]].shape);
}

// The kernel as one row that leaves its result in no buffer, if it can be that.
std::optional<RowKernel> as_prologue(const Kernel& kernel) {
  std::optional<RowKernel> row;
  if (const auto* map = std::get_if<MapKernel>(&kernel.work)) row = {map->space, 0, map->body};
  if (const auto* own = std::get_if<RowKernel>(&kernel.work)) row = *own;
  if (!row || kernel.update || row->outer_axes != 0 || row->body.stores.size() != 1 ||
      row->body.count<inst::Check>() > 0)
    return std::nullopt;
  Store& store = row->body.stores[0];
  if (is_narrow(store.access.dtype))
    store.value = row->body.add({inst::Narrow{store.access.dtype}, DType::F32, {store.value}});
  store.access = {{}, DType::F32, store.access.element};
  return row;
}

bool takes_prologue(const Kernel& kernel, BufferId vector, int64_t length) {
  const auto* product = std::get_if<ContractionKernel>(&kernel.work);
  if (product == nullptr || !multiplies_blocks(*product) || product->row_axes != 0) return false;
  const auto reads_vector = [&](const Instruction& each) {
    return each.source() != nullptr && each.source()->buffer == vector;
  };
  return product->a.buffer == vector && product->space.back() == length &&
         product->a.element == Affine::along(product->space.size(), product->space.size() - 1) &&
         std::ranges::none_of(product->epilogue.code, reads_vector);
}

// The product with `map` as its epilogue, if the map takes the sums in their order, and otherwise only each one's
// partner in a pair, as a rotation does.
std::optional<ContractionKernel> followed_by_map(const Kernel& kernel, MapKernel map) {
  const auto* product = std::get_if<ContractionKernel>(&kernel.work);
  if (product == nullptr || !multiplies_blocks(*product) || product->column_axes != 1 || product->row_axes != 0)
    return std::nullopt;
  const Access& sums = product->epilogue.stores[0].access;
  if (product->epilogue.code.size() > 1 || product->epilogue.count<inst::Accumulator>() == 0 ||
      product->epilogue.stores.size() > 1 || sums.dtype != DType::F32 || sums.element != Affine::along(2, 0) ||
      element_count(map.space) != product->space[0] || map.body.count<inst::Check>() > 0)
    return std::nullopt;
  const Affine own{0, contiguous_strides(map.space)};
  Affine partner{1, own.strides};
  partner.strides.back() = -1;
  for (Instruction& instruction : map.body.code) {
    const Access* source = instruction.source();
    if (source == nullptr || source->buffer != sums.buffer) continue;
    const bool is_near = source->element == own || (map.space.back() == 2 && source->element == partner);
    if (!instruction.is<inst::Load>() || !source->guards.empty() || !is_near) return std::nullopt;
    std::get<inst::Load>(instruction.operation).access.buffer = {};
  }

  ContractionKernel joined = *product;
  joined.column_axes = map.space.size();
  joined.space = map.space;
  joined.space.push_back(product->space[1]);
  joined.epilogue = std::move(map.body);
  for_each_affine(joined.epilogue, [](Affine& affine) { affine.strides.push_back(0); });
  for (Affine* operand : {&joined.a.element, &joined.b.element}) {
    Affine spread = Affine::constant(joined.column_axes, operand->offset);
    spread.add(own, operand->strides[0]);
    spread.strides.push_back(operand->strides[1]);
    *operand = spread;
  }
  return joined;
}

}  // namespace

void separate_vector_products(Program& program, const Target& target) {
  const Graph& built = program.graph;
  std::vector<bool> follows_product(built.size());
  std::vector<bool> is_separated(built.size());
  for (NodeId id = 0; id < built.size(); ++id) {
    const Node& node = built[id];
    const auto follows = [&](NodeId arg) -> bool { return follows_product[arg]; };
    follows_product[id] = (is_elementwise(node) || shares_memory(node)) && std::ranges::any_of(node.args, follows);
    if (!is_vector_product(built, node)) continue;
    follows_product[id] = true;
    NodeId vector = node.args[0];
    while (shares_memory(built[vector]) || built[vector].is<prim::Convert>()) vector = built[vector].args[0];
    const Node& combined = built[vector];
    is_separated[vector] = combined.is<prim::Map>() && combined.args.size() == 2 &&
                           combined.size() <= target.longest_prologue && std::ranges::all_of(combined.args, follows);
  }
  if (std::ranges::count(is_separated, true) == 0) return;
  program = rewrite(program, [&](Graph& graph, NodeId id, std::vector<Value> args) {
    if (is_separated[id]) std::ranges::transform(args, args.begin(), materialize);
    return rebuild(graph, built[id], args);
  });
}

void attach_prologues(FusedKernels& fused, const Program& program, const Target& target) {
  if (target.longest_prologue == 0) return;
  std::vector<Kernel>& kernels = fused.kernels;
  move_into_readers(fused, program, [&](const Kernel& kernel, const std::vector<size_t>& readers) {
    const BufferId vector = buffers_written(kernel)[0];
    const int64_t length = program.graph[fused.buffers.node_in(vector)].size();
    const auto takes_it = [&](size_t reader) { return takes_prologue(kernels[reader], vector, length); };
    if (length > target.longest_prologue || !std::ranges::all_of(readers, takes_it)) return false;
    const std::optional<RowKernel> prologue = as_prologue(kernel);
    if (!prologue) return false;
    for (const size_t reader : readers) {
      auto& product = std::get<ContractionKernel>(kernels[reader].work);
      product.prologue = prologue;
      product.a.buffer = {};
      kernels[reader].nodes = nodes_of_both(kernel, kernels[reader]);
    }
    return true;
  });
  move_into_readers(fused, program, [&](const Kernel& kernel, const std::vector<size_t>& readers) {
    Kernel& reader = kernels[readers[0]];
    const auto* map = std::get_if<MapKernel>(&reader.work);
    const auto* product = std::get_if<ContractionKernel>(&kernel.work);
    if (readers.size() > 1 || map == nullptr || product == nullptr || product->space.back() > target.longest_prologue)
      return false;
    // Only a map may write a part of a concat.
    if (program.graph[reader.nodes.back()].is<prim::Concat>()) return false;
    std::optional<ContractionKernel> joined = followed_by_map(kernel, *map);
    if (!joined) return false;
    reader.nodes = nodes_of_both(kernel, reader);
    reader.work = std::move(*joined);
    return true;
  });
}

}  // namespace gradc::compiler
