// Runs a ConvolutionPlan, skipping the zeros of the input: its padding, and whatever a ReLU cut off.
//
// For each block of channels, a task copies its pixels so that their channels are neighbours, and marks those that are
// not zero. Then one tap of a few filters stays in the first-level cache while every row passes over it. Where zeros
// are too few, or a weight is not finite, an ordinary product takes the block. Both give the same bits.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/convolution_plan.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/product_epilogue.h"

namespace gradc::cpu {
namespace {

class Convolution final : public Runner {
 public:
  Convolution(ConvolutionPlan plan, const Binding& binding)
      : machine_(binding.machine),
        routines_(binding.machine.routines.product),
        sparse_(binding.machine.routines.sparse),
        plan_(std::move(plan)),
        product_(plan_.product),
        epilogue_(product_, binding),
        packer_(product_, machine_.routines),
        sums_pitch_(product_.task_columns + kCacheLine / 4) {  // An odd number of cache lines.
    if (product_.b_feed == Feed::Kept) kept_ = KeptPanels::of(product_, machine_);
    lay_out_scratch();
  }

  void run() override {
    if (kept_) {
      kept_->refresh();
      kept_is_finite_ = kept_->is_finite();
    }
    product_.for_each_block(
        machine_.pool, [&](std::byte* scratch) { epilogue_.prepare(scratch); },
        [&](const ProductBlock& block, const ProductBlock& next, std::byte* scratch) {
          convolve(block, next, scratch);
        });
  }

  std::string describe() const override {
    return fmt::format("convolution {}x{}x{}x{}, tasks {}x{}, blocks of {} channels\n  skips zeros, filters {}{}\n{}",
                       product_.batch, product_.rows, product_.columns, product_.depth, product_.task_rows,
                       product_.task_columns, plan_.channel_block, kept_ ? "from kept panels" : "packed",
                       product_.is_transposed ? ", result transposed" : "", epilogue_.describe());
  }

 private:
  // The part of the filters that is at hand at one time.
  struct Filters {
    int64_t batch;
    int64_t depth;
    int64_t column;
  };

  void lay_out_scratch() {
    int64_t pixels = 0;
    for (int64_t row = 0; row < product_.rows; row += product_.task_rows)
      pixels = std::max(pixels, plan_.pixels_under(row, std::min(product_.task_rows, product_.rows - row)));
    ScratchLayout layout;
    offsets_.rows = layout.add(product_.task_rows * 8);
    offsets_.pixels = layout.add(pixels * 8);
    offsets_.masks = layout.add(pixels * 8);
    offsets_.values = layout.add((pixels + 1) * SparseRoutines::kChannels * 4);
    offsets_.channels = layout.add(SparseRoutines::kChannels * 8);
    offsets_.depth = layout.add(product_.depth_block * 8);
    offsets_.unfinished = layout.add(product_.task_rows * SparseRoutines::kColumns * 4);
    offsets_.sums = layout.add(product_.task_rows * sums_pitch_ * 4);
    if (!kept_) {
      offsets_.packer = layout.add(packer_.scratch_bytes());
      offsets_.filters = layout.add(product_.depth_block * SparseRoutines::kColumns * 4);
    }
    epilogue_.fit(product_.task_rows, layout);
    machine_.pool.reserve_scratch(layout.size());
  }

  int64_t depths_of(const Filters& filters) const {
    return std::min(product_.depth_block, product_.depth - filters.depth);
  }
  int64_t columns_of(const Filters& filters) const {
    return std::min(SparseRoutines::kColumns, product_.columns - filters.column);
  }

  Filters filters_after(const Filters& filters, const ProductBlock& block, const ProductBlock& next) const {
    if (filters.column + SparseRoutines::kColumns < block.tile.column + block.tile.columns)
      return {block.batch, filters.depth, filters.column + SparseRoutines::kColumns};
    if (filters.depth + product_.depth_block < product_.depth)
      return {block.batch, filters.depth + product_.depth_block, block.tile.column};
    return {next.batch, 0, next.tile.column};
  }

  std::span<const std::byte> kept_panels(const Filters& filters) const {
    return kept_->block(filters.batch, filters.depth, filters.column, columns_of(filters));
  }

  std::span<const std::byte> pack(const Filters& filters, std::byte* scratch) const {
    std::byte* end = scratch + offsets_.filters;
    for (int64_t column = 0; column < columns_of(filters); column += product_.panel_width) {
      packer_.pack(filters.batch, filters.depth, filters.column + column, end, scratch + offsets_.packer);
      end += depths_of(filters) * product_.panel_width * 4;
    }
    return {scratch + offsets_.filters, end};
  }

  std::span<const int64_t> offsets_in_window(int64_t channels, std::byte* scratch) const {
    int64_t* end = as<int64_t>(scratch + offsets_.depth);
    for (const int64_t tap : plan_.taps) {
      for (int64_t channel = 0; channel < channels; ++channel) *end++ = tap * SparseRoutines::kChannels + channel;
    }
    return {as<int64_t>(scratch + offsets_.depth), end};
  }

  void copy_pixels(int64_t batch, std::span<const int64_t> pixels, int64_t channel, int64_t channels,
                   std::byte* scratch) const {
    const Factor& a = product_.a;
    routines_.pack(a.dtype, {a.data(batch) + (plan_.origin + channel * plan_.channel_stride) * size_of(a.dtype),
                             evenly_spaced(channels, plan_.channel_stride, scratch + offsets_.channels), pixels,
                             scratch + offsets_.values, SparseRoutines::kChannels});
    sparse_.mark(as<float>(scratch + offsets_.values), channels,
                 {as<uint64_t>(scratch + offsets_.masks), pixels.size()});
  }

  void convolve(const ProductBlock& block, const ProductBlock& next, std::byte* scratch) const {
    const Tile& tile = block.tile;
    const int64_t first_pixel = plan_.first_pixels.at(tile.row);
    const auto rows = plan_.first_pixels.offsets(tile.row, tile.rows, as<int64_t>(scratch + offsets_.rows));
    for (int64_t& row : rows) row = (row - first_pixel) * SparseRoutines::kChannels;
    const auto pixels = plan_.pixels.offsets(first_pixel, plan_.pixels_under(tile.row, tile.rows),
                                             as<int64_t>(scratch + offsets_.pixels));
    // Adding to +0 also hides the one trace that a skipped term could leave, which is the sign of a zero.
    const Operand sums{scratch + offsets_.sums, sums_pitch_ * 4};
    std::memset(sums.data, 0, tile.rows * sums.pitch);

    const uint64_t* masks = as<uint64_t>(scratch + offsets_.masks);
    Product step{};
    step.a = scratch + offsets_.values;
    step.row_offsets = rows;
    step.b_pitch = product_.panel_width;
    step.c_pitch = sums_pitch_;
    step.accumulates = true;
    for (int64_t depth = 0; depth < product_.depth; depth += product_.depth_block) {
      Filters filters{block.batch, depth, tile.column};
      const int64_t channels = depths_of(filters) / product_.taps;
      copy_pixels(block.batch, pixels, depth / product_.taps, channels, scratch);
      step.depth_offsets = offsets_in_window(channels, scratch);
      step.b_panel_stride = depths_of(filters) * product_.panel_width;
      const double density = sparse_.density(step, channels, masks);
      for (; filters.column < tile.column + tile.columns; filters.column += SparseRoutines::kColumns) {
        const std::span<const std::byte> panels = kept_ ? kept_panels(filters) : pack(filters, scratch);
        step.b = panels.data();
        step.columns = columns_of(filters);
        step.c = sums.data + (filters.column - tile.column) * 4;
        if (kept_) step.upcoming = kept_panels(filters_after(filters, block, next));
        if (sparse_.is_faster(channels, step.columns, density) &&
            (kept_ ? kept_is_finite_ : sparse_.are_finite(panels))) {
          sparse_.multiply(step, channels, masks, as<float>(scratch + offsets_.unfinished));
        } else {
          routines_.multiply(DType::F32, step);
        }
      }
    }
    epilogue_.run(block.batch, tile, sums, scratch);
  }

  Machine& machine_;
  const ProductRoutines& routines_;
  const SparseRoutines& sparse_;
  ConvolutionPlan plan_;
  const ProductPlan& product_;
  ProductEpilogue epilogue_;
  PanelPacker packer_;
  int64_t sums_pitch_;
  std::shared_ptr<KeptPanels> kept_;
  bool kept_is_finite_ = false;
  struct {
    int64_t rows, pixels, masks, values, channels, depth, unfinished, sums, packer, filters;
  } offsets_{};
};

}  // namespace

std::unique_ptr<Runner> prepare_convolution(const ContractionKernel& kernel, const Binding& binding) {
  std::optional<ConvolutionPlan> plan = plan_convolution(kernel, binding);
  return plan ? std::make_unique<Convolution>(std::move(*plan), binding) : nullptr;
}

}  // namespace gradc::cpu
