// Products that multiply strips as they are, with no panel of floats: by one row, or by rows rounded to 8 bits.
#include <fmt/format.h>

#include <algorithm>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/product_epilogue.h"
#include "backends/cpu/kernels/strips.h"
#include "compiler/kernel_rewrites.h"
#include "graph/matmul_precision.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kGroupElements = QuantisedGroup::kElements;
static_assert(kGroupElements == compiler::kShortestRun && kGroupElements == kQuantisedGroup);

// Each sum takes its terms in order however the work is cut up.
ProductPlan plan_block_product(const ContractionKernel& kernel, const Binding& binding) {
  constexpr int64_t kDeepestStream = 1 << 14;
  constexpr int64_t kDeepestTile = 768;   // Unpacked, it takes most of the first-level cache.
  constexpr int64_t kMostRows = 128;      // Their groups for that depth stay in the second-level cache,
  constexpr int64_t kMostSums = 1 << 14;  // and so do the sums.
  ProductPlan plan = plan_operands(kernel, binding);
  const Pool& pool = binding.machine.pool;
  const bool has_tiles = plan.rows >= QuantisedProduct::kRowsAtOnce;
  const int64_t block = std::max(traits_of(plan.b.format.value()).elements, kGroupElements);
  plan.depth_block =
      round_up(ceil_div(plan.depth, ceil_div(plan.depth, has_tiles ? kDeepestTile : kDeepestStream)), block);
  plan.cycles = static_cast<double>(plan.columns * plan.depth) * (0.12 + 0.03 * static_cast<double>(plan.rows));

  const int64_t row_parts = ceil_div(plan.rows, kMostRows);
  plan.task_rows = std::min(plan.rows, round_up(ceil_div(plan.rows, row_parts), QuantisedProduct::kRowsAtOnce));
  const int64_t width = QuantisedProduct::kStripsAtOnce * plan.lanes;
  const int64_t widest = std::min<int64_t>(kMostSums / plan.task_rows, 1024);
  const int64_t column_parts = round_up(
      std::max(ceil_div(plan.columns, widest), ceil_div(pool.tasks_for(plan.cycles), row_parts)), pool.threads());
  // Rounding down gives more tasks, and so leaves less to wait for at the end.
  plan.task_columns = std::max(ceil_div(plan.columns, column_parts) / width, int64_t{1}) * width;
  return plan;
}

class BlockProduct final : public Runner {
 public:
  BlockProduct(const ContractionKernel& kernel, const Binding& binding, QuantisedRoutines quantised)
      : machine_(binding.machine),
        plan_(plan_block_product(kernel, binding)),
        epilogue_(plan_, binding),
        strips_(plan_, binding, true),
        quantised_(quantised),
        groups_(plan_.depth / kGroupElements),
        sums_pitch_(plan_.task_columns + kCacheLine / 4),
        is_exact_(plan_.rows, 1) {
    if (plan_.a.dtype != DType::F32 || plan_.a.depth.stride() != 1) {
      depth_offsets_.resize(plan_.depth);
      plan_.a.depth.offsets(0, plan_.depth, depth_offsets_.data());
    }
    ScratchLayout shared;
    offsets_.floats = shared.add(plan_.rows * std::ssize(depth_offsets_) * 4);
    offsets_.groups = shared.add(quantises() ? plan_.rows * groups_ * int64_t{sizeof(QuantisedGroup)} : 0);
    machine_.reserve_shared_scratch(shared.size());
    ScratchLayout layout;
    offsets_.sums = layout.add(plan_.task_rows * sums_pitch_ * 4);
    offsets_.unpacked = layout.add(
        plan_.rows < QuantisedProduct::kRowsAtOnce ? 0 : plan_.depth_block * QuantisedProduct::kRoomPerDepth);
    offsets_.strips = layout.add(strips_.room_for(StripSet::kMostStrips * plan_.lanes, plan_.depth_block));
    epilogue_.fit(plan_.task_rows, layout);
    machine_.pool.reserve_scratch(layout.size());
  }

  void run() override {
    strips_.refresh();
    Pool& pool = machine_.pool;
    pool.run(plan_.rows, pool.tasks_for(static_cast<double>(plan_.rows * plan_.depth)),
             [&](int64_t first, int64_t end, std::byte* /*scratch*/) {
               for (int64_t row = first; row < end; ++row) prepare_row(row);
             });
    plan_.for_each_block(
        pool, [&](std::byte* scratch) { epilogue_.prepare(scratch); },
        [&](const ProductBlock& block, const ProductBlock& /*next*/, std::byte* scratch) {
          multiply(block.tile, scratch);
        });
  }

  std::string describe() const override {
    return fmt::format("product {}x{}x{} of {} rows and strips of {}, tasks {}x{}, depth in blocks of {}\n{}",
                       plan_.rows, plan_.columns, plan_.depth, quantises() ? "8-bit" : "exact",
                       name_of(plan_.b.format.value()), plan_.task_rows, plan_.task_columns, plan_.depth_block,
                       epilogue_.describe());
  }

  std::span<const std::byte> first_weights(int thread) const override {
    return strips_.stream_from(plan_.first_block_of(thread, machine_.pool).tile.column);
  }

 private:
  bool quantises() const { return quantised_.multiply != nullptr; }
  std::byte* widened(int64_t row) const {
    return machine_.shared_scratch->data() + offsets_.floats + row * plan_.depth * 4;
  }
  const float* floats_of(int64_t row) const {
    return depth_offsets_.empty() ? as<float>(plan_.a.data(0)) + plan_.a.lanes.at(row) : as<float>(widened(row));
  }
  QuantisedGroup* groups_of(int64_t row) const {
    return as<QuantisedGroup>(machine_.shared_scratch->data() + offsets_.groups) + row * groups_;
  }

  void prepare_row(int64_t row) {
    if (!depth_offsets_.empty()) {
      const int64_t start = plan_.a.lanes.at(row);
      plan_.a.pack(machine_.routines, 0, {nullptr, depth_offsets_, {&start, 1}, widened(row), plan_.depth}, nullptr);
    }
    if (!quantises()) return;
    const uint8_t is_exact = quantised_.quantise(floats_of(row), plan_.depth, groups_of(row)) ? 0 : 1;
    if (is_exact_[row] != is_exact) is_exact_[row] = is_exact;  // A write would take the line from the other cores.
  }

  // Calls `visit(strips, the first of their columns in the tile, their first step of depth)`.
  template <class Visit>
  void for_each_set(const Tile& tile, std::byte* scratch, const Visit& visit) const {
    const int64_t widest = tile.rows < QuantisedProduct::kRowsAtOnce ? strips_.streamed_columns() : tile.columns;
    for (int64_t depth = 0; depth < plan_.depth; depth += plan_.depth_block) {
      const int64_t depths = std::min(plan_.depth_block, plan_.depth - depth);
      for (int64_t column = 0; column < tile.columns;) {
        const StripSet set = strips_.at(tile.column + column, std::min(widest, tile.columns - column), depth, depths,
                                        scratch + offsets_.strips);
        visit(set, column, depth);
        column += set.count * plan_.lanes;
      }
    }
  }

  void multiply(const Tile& tile, std::byte* scratch) const {
    float* sums = as<float>(scratch + offsets_.sums);
    if (quantises()) {
      std::fill_n(sums, tile.rows * sums_pitch_, 0.0F);
      for_each_set(tile, scratch, [&](const StripSet& b, int64_t column, int64_t depth) {
        quantised_.multiply({groups_of(tile.row) + depth / kGroupElements, groups_, tile.rows, b, sums + column,
                             sums_pitch_, scratch + offsets_.unpacked});
      });
    }
    for (int64_t row = 0; row < tile.rows; ++row) {
      if (is_exact_[tile.row + row] == 0) continue;
      float* results = sums + row * sums_pitch_;
      std::fill_n(results, sums_pitch_, 0.0F);
      for_each_set(tile, scratch, [&](const StripSet& b, int64_t column, int64_t depth) {
        strips_.routines().multiply_strips(b, floats_of(tile.row + row) + depth, results + column);
      });
    }
    epilogue_.run(0, tile, {scratch + offsets_.sums, sums_pitch_ * 4}, scratch);
  }

  Machine& machine_;
  ProductPlan plan_;
  ProductEpilogue epilogue_;
  Strips strips_;
  QuantisedRoutines quantised_;
  int64_t groups_;  // In a row.
  int64_t sums_pitch_;
  std::vector<uint8_t> is_exact_;       // For each row. One with an infinity or a NaN is not rounded.
  std::vector<int64_t> depth_offsets_;  // Of `a`, unless it can be read in place.
  struct {
    int64_t floats, groups, sums, unpacked, strips;
  } offsets_{};
};

}  // namespace

std::unique_ptr<Runner> prepare_block_product(const ContractionKernel& kernel, const Binding& binding) {
  if (!compiler::multiplies_blocks(kernel)) return nullptr;
  const QuantisedRoutines quantised =
      kernel.may_quantise ? binding.machine.routines.quantised(kernel.b.format.value()) : QuantisedRoutines{};
  if (quantised.multiply == nullptr && kernel.rows().extent_in(kernel.space) > 1) return nullptr;
  return std::make_unique<BlockProduct>(kernel, binding, quantised);
}

}  // namespace gradc::cpu
