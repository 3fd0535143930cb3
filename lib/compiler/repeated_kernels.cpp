#include "compiler/repeated_kernels.h"

#include <tuple>
#include <vector>

namespace gradc::compiler {

std::map<size_t, size_t> find_repeated_kernels(const Plan& plan) {
  std::map<std::tuple<std::vector<NodeId>, int64_t>, size_t> first_runs;
  std::map<size_t, size_t> repeated;
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    const Kernel& kernel = plan.kernels[i];
    if (kernel.is_commit || kernel.is_loop_marker()) continue;
    // Two parts of a concat may have the same nodes.
    const auto* map = std::get_if<MapKernel>(&kernel.work);
    const int64_t start = map != nullptr && !map->body.stores.empty() ? map->body.stores[0].access.element.offset : 0;
    const auto [first, is_new] = first_runs.try_emplace({kernel.nodes, start}, i);
    if (!is_new) repeated[i] = first->second;
  }
  return repeated;
}

}  // namespace gradc::compiler
