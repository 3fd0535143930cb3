#include "backends/cpu/kernels/convolution_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/kernel_rewrites.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kFewestChannels = 48;  // With fewer, starting each tap costs what skipping saves.
constexpr int64_t kFewestFilters = 32;
constexpr int64_t kFewestWindows = 16;
constexpr int64_t kMostTaps = 25;
constexpr int64_t kDeepestFilters = 800;  // A block of them and the next fit the second-level cache.
constexpr int64_t kLongestWindow = 1024;  // In pixels. Each task copies this many beyond its own.
constexpr int64_t kTaskPixels = 512;      // With their sums and a block of filters, they fit the second-level cache.
constexpr int64_t kTaskFilters = 256;

// Fills in the pixels, or returns false if the rows do not move forwards through images.
bool find_pixels(ConvolutionPlan& plan, const Shape& space, const Affine& element, const Axes& rows, const Axes& taps) {
  const Walk window(space, taps, element);
  plan.taps.resize(window.size());
  window.offsets(0, window.size(), plan.taps.data());
  plan.origin = std::ranges::min(plan.taps);
  // With the channels last, neighbouring pixels lie a whole pixel apart, and every row axis counts pixels.
  const bool has_channels_last = plan.channel_stride == 1;
  int64_t unit = has_channels_last ? 0 : 1;
  for (const size_t axis : joined(rows, taps)) unit = std::gcd(unit, element.strides[axis]);
  if (unit == 0) return false;
  for (int64_t& tap : plan.taps) tap = (tap - plan.origin) / unit;
  plan.window_pixels = std::ranges::max(plan.taps) + 1;

  Affine numbers = element;
  auto axis = rows.rbegin();
  int64_t last_start = 0;
  for (; axis != rows.rend() && (has_channels_last || element.strides[*axis] < plan.channel_stride); ++axis) {
    numbers.strides[*axis] /= unit;
    if (numbers.strides[*axis] <= last_start) return false;
    last_start += numbers.strides[*axis] * (space[*axis] - 1);
  }
  Shape images = {last_start + plan.window_pixels};
  Affine places{0, {unit}};
  for (; axis != rows.rend(); ++axis) {
    numbers.strides[*axis] = element_count(images);
    images.insert(images.begin(), space[*axis]);
    places.strides.insert(places.strides.begin(), element.strides[*axis]);
  }
  plan.first_pixels = Walk(space, rows, numbers);
  plan.pixels = Walk(images, axes_in({0, images.size()}), places);
  return true;
}

// For windows that are half zeros.
double cycles_of_block(const ConvolutionPlan& plan, int64_t rows, int64_t filters) {
  const ProductPlan& product = plan.product;
  const int64_t channels = product.depth / product.taps;
  const double per_weight =
      static_cast<double>(rows) / static_cast<double>(3 * product.lanes) + (product.b_feed == Feed::Kept ? 0.4 : 1);
  return per_weight * static_cast<double>(product.depth * filters) +
         static_cast<double>(plan.pixels_under(0, rows) * channels + rows * filters);
}

// Finds the cut with which the last thread finishes soonest.
void cut_into_tasks(ConvolutionPlan& plan, int64_t threads) {
  ProductPlan& product = plan.product;
  const int64_t fewest_parts =
      std::min(product.rows, ceil_div(plan.pixels.size() - plan.window_pixels + 1, kTaskPixels));
  double soonest = INFINITY;
  for (int64_t filters = SparseRoutines::kColumns; filters <= kTaskFilters; filters += SparseRoutines::kColumns) {
    for (int64_t parts = fewest_parts; parts <= fewest_parts + 2 * threads; ++parts) {
      const int64_t rows = ceil_div(product.rows, parts);
      const int64_t tasks = product.batch * ceil_div(product.rows, rows) * ceil_div(product.columns, filters);
      // Tasks differ in their zeros, so expect to wait for a part of one more.
      const double rounds = static_cast<double>(ceil_div(tasks, threads)) + (threads == 1 ? 0 : 0.1);
      const double finish = rounds * cycles_of_block(plan, rows, std::min(filters, product.columns));
      if (finish < soonest) {
        soonest = finish;
        product.task_rows = rows;
        product.task_columns = filters;
      }
    }
  }
}

AxisRange taps_of(const ContractionKernel& kernel) { return {kernel.depth().first + 1, kernel.space.size()}; }

std::optional<ConvolutionPlan> plan_with_windows_in_a(const ContractionKernel& kernel, const Binding& binding) {
  const size_t channel_axis = kernel.depth().first;
  ConvolutionPlan plan;
  plan.channel_stride = kernel.a.element.strides[channel_axis];
  if (!find_pixels(plan, kernel.space, kernel.a.element, axes_in(kernel.rows()), axes_in(taps_of(kernel))))
    return std::nullopt;
  ProductPlan& product = plan.product = plan_operands(kernel, binding);
  const bool overlaps = 4 * plan.pixels.size() <= 3 * product.rows * std::ssize(plan.taps);
  if (!overlaps || plan.window_pixels > kLongestWindow || product.rows < kFewestWindows ||
      product.columns < kFewestFilters)
    return std::nullopt;

  const int64_t channels = kernel.space[channel_axis];
  product.taps = std::ssize(plan.taps);
  plan.channel_block =
      ceil_div(channels, ceil_div(channels, std::min(SparseRoutines::kChannels, kDeepestFilters / product.taps)));
  product.depth_block = plan.channel_block * product.taps;
  const Pool& pool = binding.machine.pool;
  cut_into_tasks(plan, std::min<int64_t>(pool.tasks_for(product.cycles), pool.threads()));
  return plan;
}

}  // namespace

std::optional<ConvolutionPlan> plan_convolution(ContractionKernel kernel, const Binding& binding) {
  if (kernel.depth_axes < 2 || compute_type(kernel.a.dtype) != DType::F32) return std::nullopt;
  if (kernel.space.back() > kMostTaps) {  // Too long for a window, so it may be the channels.
    for (std::vector<int64_t>* values : {&kernel.space, &kernel.a.element.strides, &kernel.b.element.strides})
      std::rotate(values->end() - static_cast<ptrdiff_t>(kernel.depth_axes), values->end() - 1, values->end());
  }
  if (kernel.space[kernel.depth().first] < kFewestChannels || taps_of(kernel).extent_in(kernel.space) > kMostTaps)
    return std::nullopt;
  if (auto plan = plan_with_windows_in_a(compiler::with_operands_swapped(kernel), binding)) return plan;
  return plan_with_windows_in_a(kernel, binding);
}

}  // namespace gradc::cpu
