#include "backends/cpu/kernels/product_plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/tiles/block_reader.h"
#include "compiler/kernel_rewrites.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kDeepestBlock = 384;      // Six rows of `a` this deep take a third of the first-level cache.
constexpr int64_t kBlockBytes = 272 << 10;  // Of `b`: half of the smallest second-level cache in common use.
constexpr int64_t kMostTaskRows = 516;      // Enough that packing `b` takes a fiftieth of a task.
constexpr int64_t kNarrowestBlock = 64;
constexpr int64_t kMostTaskColumns = 512;
constexpr int64_t kStreamedRows = 8;  // As many as the cache has ways, and the prefetcher follows.
constexpr int64_t kShortestDot = 64;
constexpr int64_t kShallowestSplit = 1024;

double real(int64_t value) { return static_cast<double>(value); }

// Cycles for each element.
double packing_cycles(const Factor& factor) {
  if (factor.format) return 1;
  if (factor.lanes.stride() == 1 && factor.lanes.run_length() >= 8) return 0.3;
  return factor.depth.stride() == 1 ? 0.4 + 2 / real(factor.depth.run_length()) : 2;
}

Feed feed_of_a(const ProductPlan& plan) {
  if (plan.a.dtype != plan.type || plan.a.format) return Feed::Packed;
  // With a cache line for each step of depth, and those often in the same set, it pays to make a compact copy.
  const bool strides_lines = std::abs(plan.a.depth.stride()) * size_of(plan.type) > kCacheLine;
  return strides_lines && plan.depth > 32 ? Feed::Packed : Feed::InPlace;
}

Feed feed_of_b(const ProductPlan& plan) {
  if (plan.b.format) return Feed::Packed;
  // A copy of overlapping windows, or of a few columns padded to a panel, would be much larger than the weight.
  const int64_t copy_bytes =
      plan.b.batch.size() * round_up(plan.columns, plan.panel_width) * plan.depth * size_of(plan.b.dtype);
  const bool is_compact =
      copy_bytes <= 2 * std::ssize(HostStorage::at(plan.b.location).bytes) || copy_bytes <= kBlockBytes;
  const int64_t widened_bytes = copy_bytes / size_of(plan.b.dtype) * size_of(plan.type);
  const bool costs_little = widened_bytes <= 2 << 20;
  // Packing on each call takes as long as multiplying 15 to 45 rows. The larger a copy, the more it must save.
  const bool is_moderate = widened_bytes <= 16 << 20;
  const bool may_keep = plan.b.is_weight && is_compact && (plan.rows < (is_moderate ? 768 : 192) || costs_little);
  if (may_keep && plan.rows > 1) return Feed::Kept;
  const bool has_rows =
      plan.b.dtype == plan.type && plan.b.lanes.is_one_run() && plan.b.lanes.stride() == 1 && plan.b.depth.is_one_run();
  const bool is_small = std::abs(plan.b.depth.stride()) * plan.depth * size_of(plan.type) <= 16 << 10;
  if (has_rows && (is_small || plan.b.depth.stride() <= 4 * plan.panel_width)) return Feed::InPlace;
  if (has_rows && plan.rows <= 3 * ProductRoutines::kPanelRows) return Feed::Streamed;
  // One row is limited by reading the weight, so a wider copy would not help it.
  return may_keep && costs_little && plan.b.dtype == plan.type ? Feed::Kept : Feed::Packed;
}

// For one block of the result, over the whole depth.
double task_cycles(const ProductPlan& plan, int64_t rows, int64_t columns) {
  constexpr double kTaskCycles = 500;
  if (plan.b_feed == Feed::Dotted) {
    return real(round_up(columns, 4)) *
               (real(plan.depth) * (0.6 * real(rows) / real(plan.lanes) + 0.1) + 6 * real(rows)) +
           kTaskCycles;
  }
  const int64_t vectors = ceil_div(columns, plan.lanes);
  // Two multiply-adds start in a cycle, but each waits four cycles for the last on its register.
  const int64_t panels = ceil_div(columns, plan.panel_width);
  const double steps = real(ceil_div(rows, ProductRoutines::kPanelRows) * panels);
  double per_depth = std::max(real(rows * vectors) / 2, 4 * steps);
  per_depth += real(columns) * (plan.b_feed == Feed::Packed ? packing_cycles(plan.b) : 0.1);
  per_depth += real(rows) * (plan.a_feed == Feed::Packed ? packing_cycles(plan.a) : 0.15) + 2;
  if (plan.b_feed == Feed::Streamed) per_depth += 15 * steps / kStreamedRows;
  const double per_result = plan.is_transposed ? 0.9 : 0.3;
  return per_depth * real(plan.depth) + per_result * real(rows * columns) + 30 * steps + kTaskCycles;
}

// A deep product with a small result, such as a filter's gradient, has too few blocks to share out otherwise.
void cut_depth(ProductPlan& plan) {
  // Deep blocks save passes over the sums. They are narrow, so `a` is read more often, which must cost no packing.
  const bool reads_rows = plan.a_feed == Feed::InPlace && plan.a.depth.is_one_run() &&
                          (plan.b_feed == Feed::Packed || plan.b_feed == Feed::Decoded);
  const int64_t deepest = reads_rows
                              ? std::max(kDeepestBlock, kBlockBytes / size_of(plan.type) / kNarrowestBlock / 16 * 16)
                              : kDeepestBlock;
  const int64_t blocks = ceil_div(plan.depth, std::min(deepest, kShallowestSplit));
  const int64_t unit =
      plan.b_feed == Feed::Decoded ? std::max(traits_of(plan.b.format.value()).elements, compiler::kShortestRun) : 16;
  plan.depth_block = std::min(plan.depth, round_up(ceil_div(plan.depth, blocks), unit));
  if (plan.b_feed == Feed::Dotted)
    plan.depth_block = std::min(plan.depth, plan.rows <= 3 ? 4 * kShallowestSplit : kShallowestSplit);
  if (plan.b_feed == Feed::Streamed) plan.depth_block = std::min(plan.depth, kStreamedRows);
  const int64_t result_blocks = ceil_div(plan.batch * plan.rows * plan.columns, 96 * 64);
  if (result_blocks <= 4 || (result_blocks <= 16 && plan.depth >= 8 * kShallowestSplit)) {
    plan.splits = std::clamp<int64_t>(plan.depth / std::max(kShallowestSplit, plan.depth_block), 1, 32);
    plan.splits = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(plan.splits)));
  }
}

// Finds the cut with which the last thread finishes soonest.
void cut_result(ProductPlan& plan, int threads) {
  const int64_t panels = ceil_div(plan.columns, plan.panel_width);
  // With few rows, much of the time goes to fetching the next block, which must not push out this one.
  const int64_t block_bytes = plan.b_feed == Feed::Kept && plan.rows <= 64 ? 96 << 10 : kBlockBytes;
  const int64_t widest = plan.b_feed == Feed::Streamed || plan.b_feed == Feed::Dotted
                             ? std::max<int64_t>(4096 / plan.rows, kMostTaskColumns)
                             : std::min(block_bytes / (plan.depth_block * size_of(plan.type)), kMostTaskColumns);
  const int64_t fewest_column_parts = ceil_div(panels, std::max<int64_t>(widest / plan.panel_width, 1));
  const int64_t fewest_row_parts = ceil_div(plan.rows, kMostTaskRows);
  const int64_t further_parts = threads == 1 ? 1 : 2 * threads;
  double soonest = INFINITY;
  for (int64_t column_parts = fewest_column_parts;
       column_parts <= std::min(panels, fewest_column_parts + further_parts); ++column_parts) {
    const int64_t columns = ceil_div(panels, column_parts) * plan.panel_width;
    for (int64_t row_parts = fewest_row_parts; row_parts <= fewest_row_parts + further_parts; ++row_parts) {
      const int64_t rows = std::min(plan.rows, round_up(ceil_div(plan.rows, row_parts), row_parts == 1 ? 1 : 2));
      const int64_t tasks = plan.batch * plan.splits * ceil_div(plan.rows, rows) * ceil_div(plan.columns, columns);
      // Cores differ in speed from moment to moment, so expect to wait for a part of one more task.
      const double rounds = real(ceil_div(tasks, threads)) + (threads == 1 ? 0 : 0.1);
      const double finish = rounds * task_cycles(plan, rows, std::min(columns, plan.columns));
      if (finish < soonest) {
        soonest = finish;
        plan.task_rows = rows;
        plan.task_columns = columns;
      }
      if (rows <= ProductRoutines::kPanelRows) break;
    }
  }
}

}  // namespace

void Factor::pack(const Routines& routines, int64_t batch_index, Packing packing, std::byte* room) const {
  if (format) return BlockReader(routines, *format, buffer).pack(offset + batch.at(batch_index), packing, room);
  packing.source = data(batch_index);
  routines.product.pack(dtype, packing);
}

ProductBlock ProductPlan::block_at(int64_t index) const {
  const int64_t column_parts = ceil_div(columns, task_columns);
  const int64_t row_parts = ceil_div(rows, task_rows);
  const int64_t column = index % column_parts * task_columns;
  const int64_t row = index / column_parts % row_parts * task_rows;
  const int64_t layer = index / column_parts / row_parts;
  return {layer / splits,
          layer % splits,
          {row, std::min(task_rows, rows - row), column, std::min(task_columns, columns - column)}};
}

bool suits_dot_products(const ContractionKernel& kernel) {
  return kernel.depth_axes == 1 && kernel.space.back() >= kShortestDot && !is_narrow(kernel.a.dtype) &&
         !kernel.a.format && !kernel.b.format && kernel.a.element.strides.back() == 1 &&
         kernel.b.element.strides.back() == 1;
}

ProductPlan plan_operands(const ContractionKernel& kernel, const Binding& binding) {
  const Axes batch = axes_in(kernel.batch());
  const Axes rows = axes_in(kernel.rows());
  const Axes columns = axes_in(kernel.columns());
  const Axes depth = axes_in(kernel.depth());
  const auto factor = [&](const Access& access, const Axes& lanes) {
    return Factor{binding.locations[access.buffer],
                  binding.address(access.buffer),
                  access.format ? DType::F32 : access.dtype,
                  access.element.offset,
                  Walk(kernel.space, batch, access.element),
                  Walk(kernel.space, lanes, access.element),
                  Walk(kernel.space, depth, access.element),
                  access.format,
                  binding.uses[access.buffer] == BufferUse::Weight};
  };

  ProductPlan plan;
  plan.a = factor(kernel.a, rows);
  plan.b = factor(kernel.b, columns);
  plan.type = compute_type(kernel.b.dtype);
  plan.epilogue = kernel.epilogue;
  const ProductRoutines& routines = binding.machine.routines.product;
  plan.lanes = std::max<int64_t>(routines.vector_bytes / size_of(plan.type), 1);
  plan.panel_width = plan.lanes * routines.panel_vectors;
  plan.batch = size_along(kernel.space, batch);
  plan.rows = size_along(kernel.space, rows);
  plan.columns = size_along(kernel.space, columns);
  plan.depth = size_along(kernel.space, depth);
  plan.a_feed = feed_of_a(plan);
  plan.b_feed = compiler::multiplies_blocks(kernel) ? Feed::Decoded : feed_of_b(plan);
  const int64_t most_dotted_rows = plan.b_feed == Feed::Kept ? 2 : std::min<int64_t>(12, plan.depth / 16);
  if (suits_dot_products(kernel) && plan.rows <= most_dotted_rows) plan.b_feed = Feed::Dotted;

  const Affine& stored = kernel.epilogue.stores.front().access.element;
  plan.is_transposed = std::abs(Walk(kernel.space, rows, stored).stride()) == 1;
  plan.grid = plan.is_transposed ? Grid{kernel.space, joined(batch, columns), rows}
                                 : Grid{kernel.space, joined(batch, rows), columns};

  const int64_t row_parts = ceil_div(plan.rows, kMostTaskRows);
  const int64_t column_parts = ceil_div(plan.columns, 256);
  plan.cycles = real(plan.batch * row_parts * column_parts) *
                task_cycles(plan, ceil_div(plan.rows, row_parts), ceil_div(plan.columns, column_parts));
  return plan;
}

ProductPlan plan_product(const ContractionKernel& kernel, const Binding& binding) {
  ProductPlan plan = plan_operands(kernel, binding);
  if (ProductPlan swapped = plan_operands(compiler::with_operands_swapped(kernel), binding);
      plan.b_feed != Feed::Decoded && swapped.cycles < plan.cycles)
    plan = std::move(swapped);
  cut_depth(plan);
  const Pool& pool = binding.machine.pool;
  cut_result(plan, static_cast<int>(std::min<int64_t>(pool.tasks_for(plan.cycles), pool.threads())));
  return plan;
}

}  // namespace gradc::cpu
