// Depthwise convolutions, with the channels in the lanes. A task lists where each pixel of a patch of the image is, and
// padding is a pixel of zeros, so windows meet no edge. Pixels that are not neighbouring f32 channels are copied first.
#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/product_epilogue.h"
#include "compiler/kernel_rewrites.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kPatchBytes = 96 << 10;
constexpr int64_t kMostPatchWindows = 512;

// The windows over a batch of images. An image of one dimension has one line.
struct Images {
  Access pixels;  // Over the kernel's space, where the last row axes count lines and pixels and not windows.
  Axes batch_axes;
  std::optional<size_t> line_axis;
  size_t pixel_axis;
  compiler::Slide down, across;
  int64_t height, width;  // In windows.
};

std::optional<Images> images_of(const ContractionKernel& kernel) {
  if (kernel.depth_axes > std::min<size_t>(kernel.row_axes, 2)) return std::nullopt;
  const size_t last = kernel.rows().end - 1;
  Images images{kernel.a, axes_in({1, last + 1 - kernel.depth_axes}), {}, last, {}, {}, 1, kernel.space[last]};
  const auto across = compiler::merge_slide(images.pixels, kernel.space, last, kernel.space.size() - 1);
  const auto down = kernel.depth_axes == 1 ? compiler::Slide{}
                                           : compiler::merge_slide(images.pixels, kernel.space, last - 1, last + 1);
  const auto is_plain = [&](const Guard& guard) {
    return guard.index.strides[0] == 0 && (guard.index.strides[last] == 0 || guard.index.strides[last] == 1);
  };
  if (!across || !down || !std::ranges::all_of(images.pixels.guards, is_plain)) return std::nullopt;
  images.across = *across;
  images.down = *down;
  if (kernel.depth_axes == 2) {
    images.line_axis = last - 1;
    images.height = kernel.space[last - 1];
  }
  return images;
}

// The same sums, with the channels as the columns of a product, whose `a` is then not to be used.
ContractionKernel with_channels_as_columns(ContractionKernel kernel) {
  const auto move = [end = static_cast<ptrdiff_t>(kernel.rows().end)](std::vector<int64_t>& values) {
    std::rotate(values.begin(), values.begin() + 1, values.begin() + end);
  };
  move(kernel.space);
  move(kernel.b.element.strides);
  kernel.a.element = Affine::constant(kernel.space.size(), 0);
  for_each_affine(kernel.epilogue, [&](Affine& affine) { move(affine.strides); });
  std::swap(kernel.batch_axes, kernel.column_axes);
  return kernel;
}

ProductPlan plan_channelwise(const ContractionKernel& kernel, const Images& images, const Binding& binding) {
  ProductPlan plan = plan_operands(with_channels_as_columns(kernel), binding);
  const int64_t chunk = binding.machine.routines.chain.chunk;
  plan.b_feed = binding.uses[kernel.b.buffer] == BufferUse::Weight ? Feed::Kept : Feed::Packed;
  plan.depth_block = plan.depth;
  plan.cycles = static_cast<double>(plan.rows * ceil_div(plan.columns, plan.lanes) * (plan.depth + 8));
  const int64_t widest = plan.is_transposed ? plan.panel_width : round_up(2 * chunk, plan.panel_width);
  const int64_t column_parts = ceil_div(plan.columns, widest);
  plan.task_columns = round_up(ceil_div(plan.columns, column_parts), plan.columns > widest ? widest / 2 : 1);
  plan.task_columns = round_up(plan.task_columns, plan.panel_width);
  const Pool& pool = binding.machine.pool;
  const int64_t threads = std::min<int64_t>(pool.tasks_for(plan.cycles), pool.threads());
  plan.task_rows = round_up(ceil_div(plan.rows, threads), images.line_axis ? images.width : 1);
  return plan;
}

class Channelwise final : public Runner {
 public:
  Channelwise(const ContractionKernel& kernel, Images images, const Binding& binding)
      : machine_(binding.machine),
        images_(std::move(images)),
        buffer_(binding.address(kernel.a.buffer)),
        plan_(plan_channelwise(kernel, images_, binding)),
        epilogue_(plan_, binding),
        packer_(plan_, machine_.routines),
        pitch_(round_up(std::min(plan_.task_columns, plan_.columns), plan_.lanes)),
        is_in_place_(images_.pixels.dtype == DType::F32 && images_.pixels.element.strides[0] == 1),
        zeros_(pitch_) {
    if (plan_.b_feed == Feed::Kept) kept_ = KeptPanels::of(plan_, machine_);
    for_each_affine(images_.pixels,
                    [&](const Affine& at) { starts_.emplace_back(kernel.space, images_.batch_axes, at); });
    choose_patch();
    lay_out_scratch();
  }

  void run() override {
    if (kept_) kept_->refresh();
    plan_.for_each_block(
        machine_.pool, [&](std::byte* scratch) { epilogue_.prepare(scratch); },
        [&](const ProductBlock& block, const ProductBlock& /*next*/, std::byte* scratch) {
          convolve(block.tile, scratch);
        });
  }

  std::string describe() const override {
    return fmt::format("depthwise convolution {}x{}x{}, tasks {}x{}, patches of {}x{} windows{}\n{}", plan_.rows,
                       plan_.columns, plan_.depth, plan_.task_rows, plan_.task_columns, patch_height_, patch_width_,
                       plan_.is_transposed ? ", result transposed" : "", epilogue_.describe());
  }

 private:
  struct Patch {
    int64_t image, line, pixel;  // Of its first window.
    int64_t height, width;       // In windows.
  };

  void choose_patch() {
    const auto bytes = [&] { return patch_pixels() * (is_in_place_ ? 8 : pitch_ * 4); };
    patch_width_ = std::min(images_.width, kMostPatchWindows);
    while (patch_width_ > 8 && bytes() > 4 * kPatchBytes) patch_width_ = ceil_div(patch_width_, 2);
    if (patch_width_ < images_.width) return;
    // A taller patch copies fewer lines twice.
    const int64_t tallest = std::min(images_.height, kMostPatchWindows / patch_width_);
    while (patch_height_ < tallest && (bytes() < kPatchBytes || patch_height_ < images_.down.taps)) ++patch_height_;
  }

  int64_t line_pixels() const { return images_.across.span_of(patch_width_); }
  int64_t patch_pixels() const { return images_.down.span_of(patch_height_) * line_pixels(); }

  void lay_out_scratch() {
    for (int64_t tap = 0; tap < plan_.depth; ++tap) {
      taps_.push_back(tap / images_.across.taps * images_.down.dilation * line_pixels() +
                      tap % images_.across.taps * images_.across.dilation);
    }
    const Affine& element = images_.pixels.element;
    for (int64_t i = 0; i < plan_.task_columns; ++i) channel_offsets_.push_back(i * element.strides[0]);
    for (int64_t i = 0; i < line_pixels(); ++i) pixel_offsets_.push_back(i * element.strides[images_.pixel_axis]);

    slab_rows_ = plan_.is_transposed ? patch_height_ * patch_width_ : std::max<int64_t>(epilogue_.rows_at_once(), 16);
    ScratchLayout layout;
    offsets_.pixels = layout.add(patch_pixels() * 8);
    offsets_.copies = layout.add(is_in_place_ ? 0 : patch_pixels() * pitch_ * 4 + kCacheLine);
    offsets_.sums = layout.add(slab_rows_ * sums_pitch() * 4);
    offsets_.packer = layout.add(packer_.scratch_bytes());
    offsets_.weights = layout.add(kept_ ? 0 : plan_.depth * plan_.task_columns * 4 + kCacheLine);
    epilogue_.fit(slab_rows_, layout);
    machine_.pool.reserve_scratch(layout.size());
  }

  int64_t sums_pitch() const { return pitch_ | plan_.lanes; }  // An odd number of vectors.

  const std::byte* weights_of(const Tile& tile, std::byte* scratch) const {
    if (kept_) return kept_->block(0, 0, tile.column, tile.columns).data();
    for (int64_t column = 0; column < tile.columns; column += plan_.panel_width) {
      packer_.pack(0, 0, tile.column + column, scratch + offsets_.weights + column * plan_.depth * 4,
                   scratch + offsets_.packer);
    }
    return scratch + offsets_.weights;
  }

  // `which` is 0 for the address, and from 1 for a guard.
  int64_t index_at(const Affine& at, size_t which, int64_t image, int64_t line, int64_t pixel) const {
    return at.offset + starts_[which].at(image) + (images_.line_axis ? line * at.strides[*images_.line_axis] : 0) +
           pixel * at.strides[images_.pixel_axis];
  }

  void list_pixels(const Patch& patch, const Tile& tile, std::byte* scratch) const {
    const Access& pixels = images_.pixels;
    const int64_t pixel = patch.pixel * images_.across.stride;
    const int64_t count = images_.across.span_of(patch.width);
    for (int64_t i = 0; i < images_.down.span_of(patch.height); ++i) {
      const int64_t line = patch.line * images_.down.stride + i;
      int64_t first = 0;
      int64_t end = count;
      for (size_t which = 1; const Guard& guard : pixels.guards) {
        const int64_t index = index_at(guard.index, which++, patch.image, line, pixel);
        const bool moves = guard.index.strides[images_.pixel_axis] != 0;
        if (moves) first = std::max(first, -index);
        end = moves ? std::min(end, guard.limit - index) : index >= 0 && index < guard.limit ? end : 0;
      }
      if (first >= end) first = end = count;
      const float** list = as<const float*>(scratch + offsets_.pixels) + i * line_pixels();
      std::fill(list, list + first, zeros_.data());
      std::fill(list + end, list + count, zeros_.data());
      if (first == end) continue;
      const int64_t start =
          index_at(pixels.element, 0, patch.image, line, pixel + first) + tile.column * pixels.element.strides[0];
      std::byte* source = buffer_ + start * size_of(pixels.dtype);
      int64_t step = pixels.element.strides[images_.pixel_axis];
      if (!is_in_place_) {
        std::byte* copy = scratch + offsets_.copies + i * line_pixels() * pitch_ * 4;
        machine_.routines.product.pack(pixels.dtype, {source, std::span(channel_offsets_).first(tile.columns),
                                                      std::span(pixel_offsets_).first(end - first), copy, pitch_});
        source = copy;
        step = pitch_;
      }
      for (int64_t x = first; x < end; ++x) list[x] = as<float>(source) + (x - first) * step;
    }
  }

  // The patch's first window is `row` of the result.
  void sum_patch(const Patch& patch, int64_t row, const Tile& tile, WindowRow windows, std::byte* scratch) const {
    const Operand sums{scratch + offsets_.sums, sums_pitch() * 4};
    const int64_t piece = ceil_div(patch.width, ceil_div(patch.width, slab_rows_));
    int64_t summed = 0;
    const auto finish_slab = [&] {
      epilogue_.run(0, {row, summed, tile.column, tile.columns}, sums, scratch);
      row += std::exchange(summed, 0);
    };
    for (int64_t line = 0; line < patch.height; ++line) {
      for (int64_t first = 0; first < patch.width; first += piece) {
        windows.count = std::min(piece, patch.width - first);
        if (summed + windows.count > slab_rows_) finish_slab();
        windows.pixels = as<const float*>(scratch + offsets_.pixels) + line * images_.down.stride * line_pixels() +
                         first * images_.across.stride;
        windows.sums = as<float>(sums.row(summed));
        machine_.routines.sum_windows(windows);
        summed += windows.count;
      }
    }
    finish_slab();
  }

  void convolve(const Tile& tile, std::byte* scratch) const {
    WindowRow windows{};
    windows.stride = images_.across.stride;
    windows.taps = taps_;
    windows.neighbouring_taps = images_.across.dilation == 1 ? images_.across.taps : 1;
    windows.weights = as<float>(weights_of(tile, scratch));
    windows.channels = tile.columns;
    windows.sums_pitch = sums_pitch();
    for (int64_t row = tile.row, end = tile.row + tile.rows; row < end;) {
      Patch patch{row / images_.width / images_.height, row / images_.width % images_.height, row % images_.width, 1,
                  1};
      patch.width = std::min({patch_width_, images_.width - patch.pixel, end - row});
      if (patch.width == images_.width)
        patch.height = std::min({patch_height_, images_.height - patch.line, (end - row) / patch.width});
      list_pixels(patch, tile, scratch);
      sum_patch(patch, row, tile, windows, scratch);
      row += patch.height * patch.width;
    }
  }

  Machine& machine_;
  Images images_;
  Address<> buffer_;
  ProductPlan plan_;
  ProductEpilogue epilogue_;
  PanelPacker packer_;
  std::shared_ptr<KeptPanels> kept_;
  int64_t pitch_;  // Of copied pixels, in elements.
  bool is_in_place_;
  std::vector<float> zeros_;
  int64_t patch_height_ = 1;
  int64_t patch_width_ = 1;
  int64_t slab_rows_ = 1;
  std::vector<Walk> starts_;                              // Of each image, in the address and in each guard.
  std::vector<int64_t> taps_;                             // In a patch's list of pixels.
  std::vector<int64_t> channel_offsets_, pixel_offsets_;  // In the image.
  struct {
    int64_t pixels, copies, sums, packer, weights;
  } offsets_{};
};

}  // namespace

std::unique_ptr<Runner> prepare_channelwise(const ContractionKernel& kernel, const Binding& binding) {
  constexpr int64_t kLargestWindow = 1 << 14;  // In pixels, with its gaps.
  if (!compiler::is_channelwise(kernel) || compute_type(kernel.a.dtype) != DType::F32) return nullptr;
  std::optional<Images> images = images_of(kernel);
  if (!images || images->down.span_of(2) * images->across.span_of(8) > kLargestWindow) return nullptr;
  return std::make_unique<Channelwise>(kernel, std::move(*images), binding);
}

}  // namespace gradc::cpu
