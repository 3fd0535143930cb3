// Decoding a token is a chain of products with vectors, and on a GPU each link costs more than its work. These passes
// take the small kernels between the products out of that chain.
#include <algorithm>
#include <unordered_map>

#include "compiler/kernel_rewrites.h"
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
  const Graph& graph = program.graph;
  std::vector<Kernel>& kernels = fused.kernels;
  std::vector<bool> is_result(graph.size());
  for (const NodeId result : results_of(program)) is_result[behind_reshapes(graph, result)] = true;
  std::unordered_map<BufferId, std::vector<size_t>> readers;
  std::vector<size_t> markers_before{0};
  for (size_t i = 0; i < kernels.size(); ++i) {
    for (const BufferId buffer : buffers_read(kernels[i])) readers[buffer].push_back(i);
    markers_before.push_back(markers_before.back() + (kernels[i].is_loop_marker() ? 1 : 0));
  }

  std::vector<Kernel> kept;
  for (size_t i = 0; i < kernels.size(); ++i) {
    const std::vector<BufferId> written = buffers_written(kernels[i]);
    const NodeId id = written.size() == 1 ? fused.buffers.node_in(written[0]) : kNoNode;
    const auto takes_it = [&](size_t reader) {
      return markers_before[reader] == markers_before[i] &&
             takes_prologue(kernels[reader], written[0], graph[id].size());
    };
    const bool may_move = id != kNoNode && !is_result[id] && !graph[id].is<prim::Concat>() &&
                          graph[id].size() <= target.longest_prologue && !readers[written[0]].empty() &&
                          std::ranges::all_of(readers[written[0]], takes_it);
    const std::optional<RowKernel> prologue = may_move ? as_prologue(kernels[i]) : std::nullopt;
    if (!prologue) {
      kept.push_back(std::move(kernels[i]));
      continue;
    }
    for (const size_t reader : readers[written[0]]) {
      auto& product = std::get<ContractionKernel>(kernels[reader].work);
      product.prologue = prologue;
      product.a.buffer = {};
      std::vector<NodeId> nodes;
      std::ranges::set_union(kernels[i].nodes, kernels[reader].nodes, std::back_inserter(nodes));
      kernels[reader].nodes = std::move(nodes);
    }
  }
  kernels = std::move(kept);
}

}  // namespace gradc::compiler
