// Convolutions with windows of 3x3, by Winograd's F(2x2, 3x3), which takes 16 products where the definition takes 36.
//
// At this size a result still reads only its own window, and rounds about as a plain sum does. But each pixel meets
// every tap, in terms that cancel. So a tap of zeros would let a trace of its pixel through, and an infinity would
// become NaN. The direct convolution takes the calls that have either.
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/product_epilogue.h"
#include "compiler/kernel_rewrites.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kWindowTaps = WinogradRoutines::kTaps;
constexpr int64_t kPlanes = WinogradRoutines::kPlanes;

// The windows over a batch of images, whose channels are neighbours.
struct PatchGrid {
  Walk images;
  int64_t height, width;  // In windows.
  int64_t line_pitch, pixel_pitch;

  int64_t across() const { return ceil_div(width, 2); }
  int64_t down() const { return ceil_div(height, 2); }
  int64_t patches() const { return images.size() * down() * across(); }
};

// Orders the depth as channels, lines and pixels, with the windows running forwards. False if they are not windows.
bool arrange_depth(ContractionKernel& kernel) {
  const size_t lines = kernel.rows().end - 2;
  const ContractionKernel given = kernel;
  Axes unplaced = axes_in(kernel.depth());
  size_t place = kernel.depth().first;
  for (const int64_t stride : {int64_t{1}, given.a.element.strides[lines], given.a.element.strides[lines + 1]}) {
    const auto axis = std::ranges::find_if(unplaced, [&](size_t each) {
      const int64_t own = given.a.element.strides[each];
      return place == kernel.depth().first ? own == stride : std::abs(own) == stride && given.space[each] == 3;
    });
    if (axis == unplaced.end()) return false;
    const bool runs_backwards = given.a.element.strides[*axis] < 0;
    kernel.space[place] = given.space[*axis];
    for (const auto& [to, from] : {std::pair{&kernel.a, &given.a}, {&kernel.b, &given.b}}) {
      const int64_t step = from->element.strides[*axis];
      to->element.strides[place] = runs_backwards ? -step : step;
      if (runs_backwards) to->element.offset += 2 * step;
    }
    unplaced.erase(axis);
    ++place;
  }
  return true;
}

std::optional<PatchGrid> find_patches(ContractionKernel& kernel) {
  constexpr int64_t kFewestChannels = 24;
  constexpr int64_t kFewestFilters = 16;
  constexpr int64_t kFewestPatches = 32;  // With fewer, fetching the larger filters costs what their products save.
  if (kernel.batch_axes != 0 || kernel.row_axes < 2 || kernel.depth_axes != 3 || kernel.a.dtype != DType::F32 ||
      !arrange_depth(kernel))
    return std::nullopt;
  const size_t lines = kernel.rows().end - 2;
  const Affine& element = kernel.a.element;
  const PatchGrid grid{Walk(kernel.space, axes_in({0, lines}), element), kernel.space[lines], kernel.space[lines + 1],
                       element.strides[lines], element.strides[lines + 1]};
  // Patches that overhang a small image waste much of the gain.
  const bool saves_enough = kWindowTaps * kernel.rows().extent_in(kernel.space) >= 29 * grid.patches();
  const bool gains = kernel.space[kernel.depth().first] >= kFewestChannels &&
                     kernel.columns().extent_in(kernel.space) >= kFewestFilters && grid.patches() >= kFewestPatches &&
                     saves_enough;
  return gains ? std::optional(grid) : std::nullopt;
}

// Its tasks' rows are patches. A task's planes and sums should fit the second-level cache.
ProductPlan plan_patches(const ContractionKernel& kernel, const PatchGrid& grid, const Binding& binding) {
  constexpr int64_t kMostChannels = 128;
  constexpr int64_t kMostPatches = 42;
  constexpr int64_t kMostFilters = 256;
  constexpr int64_t kFilterUnit = 64;
  ProductPlan plan = plan_operands(kernel, binding);
  const int64_t channels = plan.depth / kWindowTaps;
  plan.taps = kWindowTaps;
  plan.transforms_taps = true;
  plan.depth_block =
      kWindowTaps * std::min(channels, round_up(ceil_div(channels, ceil_div(channels, kMostChannels)), 16));
  plan.cycles /= 2;

  // Finds the cut with which the last thread finishes soonest.
  const Pool& pool = binding.machine.pool;
  const int64_t threads = std::min<int64_t>(pool.tasks_for(plan.cycles), pool.threads());
  const int64_t fewest_parts = ceil_div(grid.patches(), kMostPatches);
  double soonest = INFINITY;
  for (int64_t filters = kFilterUnit; filters <= kMostFilters; filters += kFilterUnit) {
    for (int64_t parts = fewest_parts; parts <= fewest_parts + 2 * threads; ++parts) {
      const int64_t patches = ceil_div(grid.patches(), parts);
      const int64_t tasks = ceil_div(grid.patches(), patches) * ceil_div(plan.columns, filters);
      // Fetching the filters takes as long as a few more patches, and transforming the patches as a few more filters.
      const int64_t work = (patches + 6) * (std::min(filters, plan.columns) + 6);
      const double finish =
          (static_cast<double>(ceil_div(tasks, threads)) + (threads == 1 ? 0 : 0.1)) * static_cast<double>(work);
      if (finish < soonest) {
        soonest = finish;
        plan.task_rows = patches;
        plan.task_columns = filters;
      }
    }
  }
  return plan;
}

class Winograd final : public Runner {
 public:
  Winograd(const ContractionKernel& kernel, PatchGrid grid, std::unique_ptr<Runner> direct, const Binding& binding)
      : machine_(binding.machine),
        direct_(std::move(direct)),
        grid_(std::move(grid)),
        plan_(plan_patches(kernel, grid_, binding)),
        tasks_(plan_),
        epilogue_(plan_, binding),
        packer_(plan_, machine_.routines),
        channel_pitch_(round_up(plan_.depth_block / kWindowTaps, plan_.lanes)),
        // A spare cache line keeps the planes in different sets.
        patch_plane_pitch_(plan_.task_rows * channel_pitch_ + kCacheLine / 4),
        product_plane_pitch_(plan_.task_rows * plan_.panel_width + kCacheLine / 4),
        sums_pitch_(plan_.task_columns + kCacheLine / 4) {
    tasks_.rows = grid_.patches();
    if (plan_.b.is_weight) {
      kept_ = KeptPanels::of(plan_, machine_);
    } else {
      machine_.pool.reserve_scratch(packer_.scratch_bytes());
      machine_.reserve_shared_scratch(packer_.bytes());
    }
    for (int64_t patch = 0; patch < plan_.task_rows; ++patch) patch_offsets_.push_back(patch * channel_pitch_);
    for (int64_t channel = 0; channel < channel_pitch_; ++channel) channel_offsets_.push_back(channel);
    ScratchLayout layout;
    offsets_.patches = layout.add(kPlanes * patch_plane_pitch_ * 4);
    offsets_.products = layout.add(kPlanes * product_plane_pitch_ * 4);
    offsets_.sums = layout.add(2 * sums_line_pitch() * 4);
    epilogue_.fit(std::min(2 * plan_.task_rows, grid_.width), layout);
    machine_.pool.reserve_scratch(layout.size());
  }

  void run() override {
    if (has_tap_of_zeros()) return direct_->run();
    kept_ ? kept_->refresh() : packer_.pack_all(machine_.pool, machine_.shared_scratch->data());
    std::atomic<bool> is_finite = true;
    tasks_.for_each_block(
        machine_.pool, [&](std::byte* scratch) { epilogue_.prepare(scratch); },
        [&](const ProductBlock& block, const ProductBlock& next, std::byte* scratch) {
          if (is_finite && !convolve(block.tile, next.tile, scratch)) is_finite = false;
        });
    if (!is_finite) direct_->run();
  }

  std::string describe() const override {
    return fmt::format("convolution {}x{}x{} by Winograd's transform, tasks of {} patches and {} filters{}\n{}",
                       plan_.rows, plan_.columns, plan_.depth, plan_.task_rows, plan_.task_columns,
                       plan_.is_transposed ? ", result transposed" : "", epilogue_.describe());
  }

 private:
  // The first pixel of a patch, as an image and a place in it.
  struct Corner {
    int64_t image, line, pixel;
  };

  Corner corner_of(int64_t patch) const {
    return {patch / grid_.across() / grid_.down(), patch / grid_.across() % grid_.down() * 2,
            patch % grid_.across() * 2};
  }

  int64_t sums_line_pitch() const { return 2 * plan_.task_rows * sums_pitch_; }

  // As a mask leaves. For other filters, it reads nine weights.
  bool has_tap_of_zeros() const {
    const Factor& b = plan_.b;
    const auto is_used = [&](int64_t tap) {
      for (int64_t filter = 0; filter < plan_.columns; ++filter) {
        for (int64_t depth = tap; depth < plan_.depth; depth += kWindowTaps) {
          if (as<float>(b.data(0))[b.lanes.at(filter) + b.depth.at(depth)] != 0) return true;
        }
      }
      return false;
    };
    for (int64_t tap = 0; tap < kWindowTaps; ++tap) {
      if (!is_used(tap)) return true;
    }
    return false;
  }

  std::span<const std::byte> panel(int64_t depth, int64_t column) const {
    return packer_.block(kept_ ? kept_->data() : machine_.shared_scratch->data(), 0, depth, column, 1);
  }

  std::span<const std::byte> panel_after(int64_t depth, int64_t column, const Tile& tile, const Tile& next) const {
    if (column + plan_.panel_width < tile.column + tile.columns) return panel(depth, column + plan_.panel_width);
    return depth + plan_.depth_block < plan_.depth ? panel(depth + plan_.depth_block, tile.column)
                                                   : panel(0, next.column);
  }

  void transform_patches(const Tile& tile, int64_t first_channel, int64_t channels, float* planes) const {
    for (int64_t index = 0; index < tile.rows; ++index) {
      const auto [image, line, pixel] = corner_of(tile.row + index);
      WinogradRoutines::Patch patch{as<float>(plan_.a.data(0)) + grid_.images.at(image) + first_channel, {}, {}};
      // Past an odd edge, any pixel will do, since it reaches only results that are dropped.
      for (int64_t i = 0; i < 4; ++i) {
        patch.lines[i] = std::min(line + i, grid_.height + 1) * grid_.line_pitch;
        patch.columns[i] = std::min(pixel + i, grid_.width + 1) * grid_.pixel_pitch;
      }
      machine_.routines.winograd.transform_patch(patch, channels, planes + index * channel_pitch_, patch_plane_pitch_);
    }
  }

  void multiply_planes(Product product, std::span<const std::byte> filters,
                       std::span<const std::byte> following) const {
    const size_t plane_bytes = filters.size() / kPlanes;
    for (int64_t plane = 0; plane < kPlanes; ++plane) {
      product.b = filters.data();
      filters = filters.subspan(plane_bytes);
      product.upcoming = filters.empty() ? following.first(following.size() / kPlanes) : filters.first(plane_bytes);
      machine_.routines.product.multiply(DType::F32, product);
      product.a += patch_plane_pitch_ * 4;
      product.c += product_plane_pitch_ * 4;
    }
  }

  // Returns false, and stores nothing, if a result is not finite.
  bool convolve(const Tile& tile, const Tile& next, std::byte* scratch) const {
    Product product{};
    product.a = scratch + offsets_.patches;
    product.row_offsets = std::span(patch_offsets_).first(tile.rows);
    product.c = scratch + offsets_.products;
    product.b_pitch = product.c_pitch = plan_.panel_width;
    for (int64_t depth = 0; depth < plan_.depth; depth += plan_.depth_block) {
      const int64_t channels = std::min(plan_.depth_block, plan_.depth - depth) / kWindowTaps;
      transform_patches(tile, depth / kWindowTaps, channels, as<float>(scratch + offsets_.patches));
      product.depth_offsets = std::span(channel_offsets_).first(channels);
      for (int64_t done = 0; done < tile.columns; done += plan_.panel_width) {
        product.columns = std::min(plan_.panel_width, tile.columns - done);
        multiply_planes(product, panel(depth, tile.column + done), panel_after(depth, tile.column + done, tile, next));
        const WinogradRoutines::Results results{as<float>(scratch + offsets_.sums) + done,
                                                sums_pitch_,
                                                sums_line_pitch(),
                                                tile.rows,
                                                product.columns,
                                                depth != 0};
        if (!machine_.routines.winograd.transform_products(as<float>(product.c), product_plane_pitch_, results))
          return false;
      }
    }
    store(tile, scratch);
    return true;
  }

  void store(const Tile& tile, std::byte* scratch) const {
    for (int64_t done = 0, patches = 0; done < tile.rows; done += patches) {
      const auto [image, line, pixel] = corner_of(tile.row + done);
      patches = std::min(tile.rows - done, grid_.across() - pixel / 2);
      for (int64_t i = 0; i < std::min<int64_t>(2, grid_.height - line); ++i) {
        const Tile pixels{(image * grid_.height + line + i) * grid_.width + pixel,
                          std::min(2 * patches, grid_.width - pixel), tile.column, tile.columns};
        const int64_t first = i * sums_line_pitch() + 2 * done * sums_pitch_;
        epilogue_.run(0, pixels, {scratch + offsets_.sums + first * 4, sums_pitch_ * 4}, scratch);
      }
    }
  }

  Machine& machine_;
  std::unique_ptr<Runner> direct_;
  PatchGrid grid_;
  ProductPlan plan_;
  ProductPlan tasks_;  // The same, with a row for each patch.
  ProductEpilogue epilogue_;
  PanelPacker packer_;
  std::shared_ptr<KeptPanels> kept_;
  int64_t channel_pitch_, patch_plane_pitch_, product_plane_pitch_, sums_pitch_;  // In elements.
  std::vector<int64_t> patch_offsets_, channel_offsets_;                          // In a plane.
  struct {
    int64_t patches, products, sums;
  } offsets_{};
};

}  // namespace

std::unique_ptr<Runner> prefer_winograd(std::unique_ptr<Runner> direct, const ContractionKernel& kernel,
                                        const Binding& binding) {
  for (ContractionKernel arranged : {kernel, compiler::with_operands_swapped(kernel)}) {
    if (std::optional<PatchGrid> grid = find_patches(arranged))
      return std::make_unique<Winograd>(arranged, std::move(*grid), std::move(direct), binding);
  }
  return direct;
}

}  // namespace gradc::cpu
