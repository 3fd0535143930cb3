// Runs a ProductPlan. A task owns a block of the result. For each block of depth it gets the panels of `b` into the
// second-level cache and passes slabs of `a` over them, and it runs the epilogue on each slab as that is finished.
#include <fmt/format.h>

#include <algorithm>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/product_epilogue.h"
#include "backends/cpu/kernels/strips.h"
#include "backends/cpu/tiles/block_reader.h"
#include "backends/cpu/tiles/loops.h"
#include "compiler/kernel_rewrites.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kPanelRows = ProductRoutines::kPanelRows;

class Contraction final : public Runner {
 public:
  Contraction(const ContractionKernel& kernel, const Binding& binding)
      : machine_(binding.machine),
        plan_(plan_product(kernel, binding)),
        epilogue_(plan_, binding),
        size_(size_of(plan_.type)),
        depth_blocks_(ceil_div(plan_.depth, plan_.depth_block)) {
    if (plan_.b_feed == Feed::Kept) kept_ = KeptPanels::of(plan_, machine_);
    // With many rows, interleaving takes too little of the time to be worth a copy.
    if (plan_.b_feed == Feed::Decoded) strips_.emplace(plan_, binding, plan_.rows < 64);
    find_plain_output(plan_.epilogue, binding);
    // Whole cache lines of a transposed `a`, or whole chunks of a transposed result.
    slab_rows_ = plan_.is_transposed ? 384 : plan_.a_feed == Feed::Packed || output_ ? 48 : epilogue_.rows_at_once();
    slab_rows_ = std::min(slab_rows_, plan_.task_rows);
    lay_out_scratch();
  }

  void run() override {
    if (kept_) kept_->refresh();
    if (strips_) strips_->refresh();
    plan_.for_each_block(
        machine_.pool, [&](std::byte* scratch) { epilogue_.prepare(scratch); },
        [&](const ProductBlock& block, const ProductBlock& next, std::byte* scratch) {
          multiply(block, next, scratch);
        });
    if (plan_.splits > 1) add_splits();
  }

  std::string describe() const override {
    constexpr std::array<std::string_view, 6> kFeeds = {"in place", "streamed",         "as dot products",
                                                        "packed",   "from kept panels", "decoded from strips"};
    return fmt::format(
        "product {}x{}x{}x{}, tasks {}x{}, depth in {} parts and blocks of {}\n  rows {}, columns {}{}\n{}",
        plan_.batch, plan_.rows, plan_.columns, plan_.depth, plan_.task_rows, plan_.task_columns, plan_.splits,
        plan_.depth_block, kFeeds[static_cast<size_t>(plan_.a_feed)], kFeeds[static_cast<size_t>(plan_.b_feed)],
        plan_.is_transposed ? ", result transposed" : "", output_ ? "" : epilogue_.describe());
  }

  std::span<const std::byte> first_weights(int thread) const override {
    const auto [batch, split, tile] = plan_.first_block_of(thread, machine_.pool);
    if (kept_) return kept_->block(batch, start_of_split(split), tile.column, tile.columns);
    const Factor& b = plan_.b;
    if (plan_.b_feed != Feed::Dotted || !b.is_weight || !b.lanes.is_one_run() || b.lanes.stride() != plan_.depth)
      return {};
    return {b.data(batch) + b.lanes.at(tile.column) * size_, static_cast<size_t>(tile.columns * plan_.depth * size_)};
  }

 private:
  // With no epilogue to run, the register tiles go straight to the output.
  void find_plain_output(const Body& body, const Binding& binding) {
    const Access& store = body.stores.front().access;
    const bool only_stores = body.code.size() == 1 && body.stores.size() == 1 && body.code[0].is<inst::Accumulator>() &&
                             store.dtype == plan_.type;
    const bool writes_past_end = plan_.columns % plan_.lanes != 0;
    if (!only_stores || plan_.is_transposed || plan_.splits > 1 || writes_past_end) return;
    const TileAccess access(store, plan_.grid, binding.address(store.buffer));
    if (access.is_always_in_place()) output_ = access;
  }

  void lay_out_scratch() {
    ScratchLayout layout;
    const int64_t line = kCacheLine / size_;
    offsets_.a_depth = layout.add(plan_.depth_block * 8);
    offsets_.packed_depth = layout.add(plan_.depth_block * 8);
    offsets_.lanes = layout.add(std::max(slab_rows_, plan_.task_columns) * 8);
    offsets_.b_offsets = layout.add(std::max(plan_.task_columns, plan_.depth_block) * 8);
    if (plan_.a_feed == Feed::Packed)
      offsets_.a = layout.add(ceil_div(slab_rows_, kPanelRows) * panel_stride(kPanelRows) * size_);
    if (plan_.b_feed == Feed::Packed || strips_)
      offsets_.b = layout.add(plan_.task_columns / plan_.panel_width * panel_stride(plan_.panel_width) * size_);
    if (strips_)
      offsets_.decoded = layout.add(strips_->room_for(plan_.lanes, plan_.depth_block));
    else if (plan_.a.format || plan_.b.format)
      offsets_.decoded =
          layout.add(BlockReader::room_to_pack(std::max(slab_rows_, plan_.task_columns), plan_.depth_block));
    // A spare vector, and an odd number of cache lines, which keeps a column's elements in different sets.
    sums_pitch_ = ((ceil_div(plan_.task_columns, line) + 1) | 1) * line;
    if (!output_) offsets_.sums = layout.add((depth_blocks_ > 1 ? plan_.task_rows : slab_rows_) * sums_pitch_ * size_);
    epilogue_.fit(slab_rows_, layout);
    machine_.pool.reserve_scratch(layout.size());
    if (plan_.splits > 1)
      machine_.reserve_shared_scratch(plan_.splits * plan_.batch * plan_.rows * split_pitch() * size_);
  }

  int64_t panel_stride(int64_t width) const { return round_up(plan_.depth_block * width + plan_.lanes, plan_.lanes); }
  int64_t split_pitch() const { return round_up(plan_.columns, plan_.lanes); }

  Operand split_sums(int64_t split, int64_t batch, int64_t row, int64_t column) const {
    const int64_t element = ((split * plan_.batch + batch) * plan_.rows + row) * split_pitch() + column;
    return {machine_.shared_scratch->data() + element * size_, split_pitch() * size_};
  }

  int64_t start_of_split(int64_t split) const {
    return std::min(plan_.depth, depth_blocks_ * split / plan_.splits * plan_.depth_block);
  }

  Operand sums_of(const ProductBlock& block, int64_t slab, std::byte* scratch) const {
    const Tile& tile = block.tile;
    if (plan_.splits > 1) return split_sums(block.split, block.batch, tile.row + slab, tile.column);
    if (output_) return output_->at(block.batch * plan_.rows + tile.row + slab, tile.column);
    return {scratch + offsets_.sums + (depth_blocks_ > 1 ? slab : 0) * sums_pitch_ * size_, sums_pitch_ * size_};
  }

  void multiply(const ProductBlock& block, const ProductBlock& next, std::byte* scratch) const {
    const Tile& tile = block.tile;
    const int64_t first = start_of_split(block.split);
    const int64_t end = start_of_split(block.split + 1);
    for (int64_t depth = first; depth < end; depth += plan_.depth_block) {
      const int64_t depths = std::min(plan_.depth_block, end - depth);
      const bool is_last = depth + depths == end;
      Product product{};
      product.columns = tile.columns;
      product.accumulates = depth != first;
      feed_b(block, depth, depths, scratch, product);
      // Kept panels may have to come from main memory, so the next block is fetched during this one.
      std::span<const std::byte> upcoming;
      if (kept_ && !is_last) upcoming = kept_->block(block.batch, depth + depths, tile.column, tile.columns);
      if (kept_ && is_last)
        upcoming = kept_->block(next.batch, start_of_split(next.split), next.tile.column, next.tile.columns);
      const auto a_depth = plan_.a.depth.offsets(depth, depths, as<int64_t>(scratch + offsets_.a_depth));
      for (int64_t slab = 0; slab < tile.rows; slab += slab_rows_) {
        const Tile part{tile.row + slab, std::min(slab_rows_, tile.rows - slab), tile.column, tile.columns};
        feed_a(block.batch, part, a_depth, slab == 0, scratch, product);
        const Operand sums = sums_of(block, slab, scratch);
        product.c = sums.data;
        product.c_pitch = sums.pitch / size_;
        product.upcoming = upcoming.first(upcoming.size() * part.rows / (tile.rows - slab));
        upcoming = upcoming.subspan(product.upcoming.size());
        run_product(product, scratch);
        if (is_last && plan_.splits == 1 && !output_) epilogue_.run(block.batch, part, sums, scratch);
      }
    }
  }

  void run_product(const Product& product, std::byte* scratch) const {
    const ProductRoutines& routines = machine_.routines.product;
    const int64_t* b_offsets = as<int64_t>(scratch + offsets_.b_offsets);
    if (plan_.b_feed == Feed::Dotted) return routines.multiply_rows(plan_.type, product, b_offsets);
    routines.multiply(plan_.type, product);
  }

  void feed_b(const ProductBlock& block, int64_t depth, int64_t depths, std::byte* scratch, Product& product) const {
    const Factor& b = plan_.b;
    const Tile& tile = block.tile;
    product.b_pitch = plan_.panel_width;
    if (plan_.b_feed == Feed::Kept) {
      product.b = kept_->block(block.batch, depth, tile.column, tile.columns).data();
      product.b_panel_stride = depths * plan_.panel_width;
    } else if (plan_.b_feed == Feed::Dotted) {
      product.b = b.data(block.batch) + depth * size_;
      b.lanes.offsets(tile.column, tile.columns, as<int64_t>(scratch + offsets_.b_offsets));
    } else if (strips_) {
      product.b = scratch + offsets_.b;
      product.b_panel_stride = panel_stride(plan_.panel_width);
      for (int64_t column = 0; column < tile.columns; column += plan_.lanes) {
        const int64_t start = column / plan_.panel_width * product.b_panel_stride + column % plan_.panel_width;
        const StripSet strip = strips_->at(tile.column + column, 1, depth, depths, scratch + offsets_.decoded);
        strips_->routines().decode_strip(strip.data, depths, as<float>(scratch + offsets_.b) + start);
      }
    } else if (plan_.b_feed != Feed::Packed) {
      product.b = b.data(block.batch) + (b.depth.at(depth) + tile.column) * size_;
      product.b_pitch = b.depth.stride();
      product.b_panel_stride = plan_.panel_width;
    } else {
      product.b = scratch + offsets_.b;
      product.b_panel_stride = panel_stride(plan_.panel_width);
      b.pack(machine_.routines, block.batch,
             {nullptr, b.lanes.offsets(tile.column, tile.columns, as<int64_t>(scratch + offsets_.lanes)),
              b.depth.offsets(depth, depths, as<int64_t>(scratch + offsets_.a_depth)), scratch + offsets_.b,
              plan_.panel_width, product.b_panel_stride},
             scratch + offsets_.decoded);
    }
  }

  void feed_a(int64_t batch, const Tile& slab, std::span<const int64_t> depth_offsets, bool is_first,
              std::byte* scratch, Product& product) const {
    const auto rows = plan_.a.lanes.offsets(slab.row, slab.rows, as<int64_t>(scratch + offsets_.lanes));
    product.row_offsets = rows;
    if (plan_.a_feed == Feed::InPlace) {
      product.a = plan_.a.data(batch);
      product.depth_offsets = depth_offsets;
      return;
    }
    const int64_t stride = panel_stride(kPanelRows);
    plan_.a.pack(machine_.routines, batch, {nullptr, rows, depth_offsets, scratch + offsets_.a, kPanelRows, stride},
                 scratch + offsets_.decoded);
    for (int64_t row = 0; row < slab.rows; ++row) rows[row] = row / kPanelRows * stride + row % kPanelRows;
    if (!is_first) return;
    product.a = scratch + offsets_.a;
    product.depth_offsets = evenly_spaced(std::ssize(depth_offsets), kPanelRows, scratch + offsets_.packed_depth);
  }

  void add_splits() {
    const Loop add = loop_applying(Function::Add, plan_.type, machine_.routines);
    const int64_t rows = std::min<int64_t>(slab_rows_, 32);
    const int64_t slabs = ceil_div(plan_.rows, rows);
    const auto cycles = static_cast<double>(plan_.splits * plan_.batch * plan_.rows * plan_.columns);
    machine_.pool.run(
        plan_.batch * slabs, machine_.pool.tasks_for(cycles), [&](int64_t first, int64_t end, std::byte* scratch) {
          epilogue_.prepare(scratch);
          for (int64_t unit = first; unit < end; ++unit) {
            const int64_t batch = unit / slabs;
            Tile slab{unit % slabs * rows, std::min(rows, plan_.rows - unit % slabs * rows)};
            std::byte* total = split_sums(0, batch, slab.row, 0).data;
            for (int64_t split = 1; split < plan_.splits; ++split) {
              add({total, total, split_sums(split, batch, slab.row, 0).data, nullptr, slab.rows * split_pitch()});
            }
            for (; slab.column < plan_.columns; slab.column += plan_.task_columns) {
              slab.columns = std::min(plan_.task_columns, plan_.columns - slab.column);
              epilogue_.run(batch, slab, split_sums(0, batch, slab.row, slab.column), scratch);
            }
          }
        });
  }

  Machine& machine_;
  ProductPlan plan_;
  ProductEpilogue epilogue_;
  int64_t size_;  // Of a sum.
  int64_t depth_blocks_;
  int64_t slab_rows_ = 1;
  int64_t sums_pitch_ = 0;
  std::shared_ptr<KeptPanels> kept_;
  std::optional<Strips> strips_;
  std::optional<TileAccess> output_;
  struct {
    int64_t a_depth, packed_depth, lanes, b_offsets, a, b, decoded, sums;
  } offsets_{};
};

// A product with a vector uses each element of the matrix once. Unless those lie along the vectors or the depth,
// packing them would cost more than the product.
bool is_better_as_rows(const ContractionKernel& kernel) {
  constexpr int64_t kFewestMultiplies = 128;  // With fewer, a product costs less than setting it up.
  if (element_count(kernel.space) / kernel.batch().extent_in(kernel.space) < kFewestMultiplies) return true;
  if (kernel.row_axes != 0 && kernel.column_axes != 0) return false;
  if (kernel.row_axes + kernel.column_axes != 0 && suits_dot_products(kernel)) return false;
  const Axes lanes = axes_in({kernel.rows().first, kernel.columns().end});
  const Walk matrix(kernel.space, lanes, (kernel.row_axes == 0 ? kernel.b : kernel.a).element);
  return kernel.depth_axes == 0 || matrix.stride() != 1 || matrix.run_length() < 7;
}

}  // namespace

std::unique_ptr<Runner> prepare(const ContractionKernel& kernel, const Binding& binding) {
  if (is_integer(kernel.a.dtype)) return prepare_byte_product(kernel, binding);
  if (auto product = prepare_block_product(kernel, binding)) return product;
  const bool has_blocks = kernel.a.format || kernel.b.format;
  if (auto depthwise = has_blocks ? nullptr : prepare_channelwise(kernel, binding)) return depthwise;
  if (!kernel.a.guards.empty() || !kernel.b.guards.empty() || is_better_as_rows(kernel))
    return prepare(compiler::as_row_kernel(kernel), binding);
  if (has_blocks) return std::make_unique<Contraction>(kernel, binding);
  std::unique_ptr<Runner> direct = prepare_convolution(kernel, binding);
  if (!direct) direct = std::make_unique<Contraction>(kernel, binding);
  return prefer_winograd(std::move(direct), kernel, binding);
}

}  // namespace gradc::cpu
