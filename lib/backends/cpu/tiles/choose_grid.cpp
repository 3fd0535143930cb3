#include "backends/cpu/tiles/choose_grid.h"

#include <algorithm>

#include "backends/cpu/tiles/small_integers.h"

namespace gradc::cpu {
namespace {

// Puts last the row axis along which a load that strides across the columns is contiguous, so that tiles transpose it.
void order_rows(const Body& body, Grid& grid) {
  if (grid.columns.empty()) return;
  for (const Instruction& instruction : body.code) {
    if (!instruction.is<inst::Load>()) continue;
    const std::vector<int64_t>& strides = instruction.source()->element.strides;
    if (std::abs(strides[grid.columns.back()]) <= 1) continue;
    std::stable_partition(grid.rows.begin(), grid.rows.end(), [&](size_t axis) { return strides[axis] != 1; });
  }
}

// Tries each column axis as the fastest, since the last may be a window's few taps. A clear gain must repay the order
// of memory that this gives up.
Grid with_cheapest_columns(const Body& body, const Grid& grid, const Routines& routines) {
  Grid best = grid;
  double least = estimate_cycles(body, grid, routines) / 2;
  for (size_t fastest = 0; fastest + 1 < grid.columns.size(); ++fastest) {
    Grid turned = grid;
    std::erase(turned.columns, grid.columns[fastest]);
    turned.columns.push_back(grid.columns[fastest]);
    if (const double cycles = estimate_cycles(body, turned, routines); cycles < least) {
      least = cycles;
      best = std::move(turned);
    }
  }
  return best;
}

// For each value, whether it may change along a row. The others are computed once for the row.
std::vector<bool> moves_along_columns(const Body& body, const Grid& grid) {
  std::vector<bool> moves(body.code.size());
  for (const ValueId value : body.values()) {
    const Instruction& instruction = body.code[value];
    const auto* index = instruction.as<inst::Index>();
    moves[value] = instruction.is<inst::Accumulator>() || instruction.is<inst::Inside>() ||
                   std::ranges::any_of(instruction.args, [&](ValueId arg) { return moves[arg]; }) ||
                   (index != nullptr && moves_along({.element = index->index}, grid.columns)) ||
                   (instruction.source() != nullptr && moves_along(*instruction.source(), grid.columns));
  }
  return moves;
}

}  // namespace

double estimate_cycles(const Body& body, const Grid& grid, const Routines& routines) {
  const auto width = static_cast<double>(grid.width());
  const double idle_lanes = static_cast<double>(round_up(grid.width(), routines.chain.chunk)) / width;
  const double op_cycles = 7 * idle_lanes / static_cast<double>(routines.chain.chunk);
  const std::vector<bool> moves = moves_along_columns(body, grid);
  double cycles = 10 / width;
  for (const ValueId value : body.values()) {
    const Instruction& instruction = body.code[value];
    const auto* index = instruction.as<inst::Index>();
    if (index != nullptr || instruction.source() != nullptr) {
      const Access access = index != nullptr ? Access{.element = index->index} : *instruction.source();
      double cost = TileAccess(access, grid, {}).load_cost(routines.lanes());
      if (index != nullptr && !are_small_integers(access.element, grid.space) && moves_along(access, grid.columns))
        cost += 2;
      // The rows of a tile share one that does not move along them.
      const bool is_shared = !instruction.is<inst::Gather>() && !moves_along(access, grid.rows);
      cycles += is_shared ? cost / static_cast<double>(std::min<int64_t>(grid.height(), 4)) : cost;
    }
    if (instruction.is<inst::Gather>() && moves[instruction.args[0]]) cycles += 2;  // It cannot copy whole rows.
    const auto* apply = instruction.as<inst::Apply>();
    double own = apply != nullptr && is_costly(apply->function) ? 11 * op_cycles : op_cycles;
    if (instruction.is<inst::Gather>() || size_of(instruction.type) == 8) own += 0.5;
    if (!instruction.is<inst::Constant>()) cycles += moves[value] ? own : own / (width * idle_lanes);
  }
  for (const Store& store : body.stores) cycles += op_cycles + TileAccess(store.access, grid, {}).store_cost();
  return cycles;
}

MapKernel with_guarded_axes_merged(const MapKernel& kernel) {
  if (kernel.space.size() < 2) return kernel;
  const size_t last = kernel.space.size() - 1;
  const int64_t inner = kernel.space[last];
  MapKernel merged = kernel;
  const auto count_elements = [&](std::vector<Guard>& guards) {
    for (auto& [index, limit] : guards) {
      if (index.strides[last - 1] != 1 || index.strides[last] != 0) continue;
      for (int64_t& stride : index.strides) stride *= inner;
      index.strides[last] = 1;
      index.offset *= inner;
      limit *= inner;
    }
  };
  for_each_access(merged.body, [&](Access& access) { count_elements(access.guards); });
  for (Instruction& instruction : merged.body.code) {
    if (auto* inside = std::get_if<inst::Inside>(&instruction.operation)) count_elements(inside->guards);
  }
  bool are_even = true;
  for_each_affine(merged.body, [&](Affine& affine) {
    are_even &= affine.strides[last - 1] == inner * affine.strides[last];
    affine.strides.erase(affine.strides.end() - 2);
  });
  merged.space.pop_back();
  merged.space.back() *= inner;
  return are_even ? merged : kernel;
}

// Tries each subset of the last axes as the columns. Any before them go with the first of these.
Grid cheapest_grid(const MapKernel& kernel, const Routines& routines) {
  const size_t rank = kernel.space.size();
  Grid best{kernel.space, {}, axes_in({0, rank})};
  if (rank <= 1) return best;
  double least = estimate_cycles(kernel.body, best, routines);
  const size_t free_axes = std::min<size_t>(rank, 5);
  for (uint32_t subset = 1; subset + 1 < 1U << free_axes; ++subset) {
    Grid grid{kernel.space, {}, {}};
    for (size_t axis = 0; axis < rank; ++axis) {
      const bool is_column = (subset >> std::min(rank - 1 - axis, free_axes - 1) & 1) != 0;
      (is_column ? grid.columns : grid.rows).push_back(axis);
    }
    order_rows(kernel.body, grid);
    if (const double cycles = estimate_cycles(kernel.body, grid, routines); cycles < least) {
      least = cycles;
      best = std::move(grid);
    }
  }
  return best;
}

// Vectors lie along each row where that suits its layout, and otherwise across neighbouring rows.
RowGrid cheapest_grid(const RowKernel& kernel, const Routines& routines) {
  constexpr double kLaneFoldCycles = 15;
  const Grid along{kernel.space, axes_in(kernel.outer()), axes_in(kernel.inner())};
  const Grid across = with_cheapest_columns(kernel.body, along.transposed(), routines);
  const auto reductions = static_cast<double>(kernel.body.count<inst::Reduce>());
  const double along_cycles =
      estimate_cycles(kernel.body, along, routines) + reductions * kLaneFoldCycles / static_cast<double>(along.width());
  if (along.rows.empty() || along_cycles <= estimate_cycles(kernel.body, across, routines)) return {along, false};
  return {across, true};
}

}  // namespace gradc::cpu
