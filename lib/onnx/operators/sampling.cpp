// ONNX's operators that interpolate an image at positions that are data.
#include <algorithm>
#include <cmath>

#include "onnx/operators/families.h"
#include "onnx/operators/sliding.h"
#include "ops/limits.h"
#include "ops/resize.h"

namespace gradc::onnx {
namespace {

struct Tap {
  Value index;
  Value weight;
  Value is_inside;
};

// At a whole position along an axis of `size`, or at the nearest one inside.
Tap tap_at(Value position, Value weight, int64_t size) {
  const Value held = where(position > 0, minimum(position, static_cast<double>(size - 1)), 0);
  return {convert(held, DType::I64), weight, equal(position, held)};
}

std::vector<Tap> linear_taps(Value position, int64_t size) {
  const Value base = floor(position);
  return {tap_at(base, 1 - (position - base), size), tap_at(base + 1, position - base, size)};
}

// The taps of the axes so far, if any, with those of one more.
std::vector<Tap> crossed(const std::vector<Tap>& taps, const std::vector<Tap>& own, int64_t size) {
  std::vector<Tap> product;
  for (const Tap& outer : taps) {
    for (const Tap& inner : own) {
      product.push_back({outer.index * static_cast<double>(size) + inner.index, outer.weight * inner.weight,
                         outer.is_inside & inner.is_inside});
    }
  }
  return taps.empty() ? own : product;
}

// What a tap of [images, points...] takes from pixels[images, positions, channels], as [images, points..., channels].
// With the channels last, one index serves a whole row.
Value weighted_pixels(Value pixels, const Tap& tap) {
  const Shape& points = tap.index.shape();
  const Shape flat = {points[0], element_count(part_of(points, 1)), 1};
  const auto column = [&](Value x) { return reshape(materialize(broadcast(x, points)), flat); };
  const Value rows = gather(pixels, broadcast(column(tap.index), with_size(flat, 2, pixels.dim(2))), 1);
  return reshape(where(column(tap.is_inside), rows * column(tap.weight), 0), joined({points, {pixels.dim(2)}}));
}

// The samples along one axis of `size` that make up each point of `grid`, which runs from -1 to 1.
std::vector<Tap> grid_taps(OpCall& call, Value grid, int64_t size) {
  constexpr double kCubicA = -0.75;
  const std::string mode = call.choice("mode");
  const std::string padding = call.choice("padding_mode");
  const double low = call.flag("align_corners") ? 0 : -0.5;
  const double span = static_cast<double>(size - 1) - 2 * low;
  const auto reflected = [&](Value position) {
    if (padding != "reflection" || span == 0) return position;
    return low + span - abs(apply(Function::Rem, {abs(position - low), 2 * span}) - span);
  };
  const auto tap = [&](Value position, Value weight) {
    Tap found = tap_at(position, weight, size);
    if (padding != "zeros") found.is_inside = all_true(call.graph(), {});
    return found;
  };
  const Value position = (grid + 1) / 2 * span + low;
  if (mode == "nearest") return {tap(apply(Function::Round, {reflected(position)}), number_like(grid, 1))};
  const Value base = floor(position);
  const Value t = position - base;
  if (mode.ends_with("linear")) return {tap(reflected(base), 1 - t), tap(reflected(base + 1), t)};
  return {tap(reflected(base - 1), cubic_far(t + 1, kCubicA)), tap(reflected(base), cubic_near(t, kCubicA)),
          tap(reflected(base + 1), cubic_near(1 - t, kCubicA)), tap(reflected(base + 2), cubic_far(2 - t, kCubicA))};
}

Value build_grid_sample(OpCall& call) {
  const Value x = call[0];
  require_rank(x, "x", 3, 5);
  require_rank(call[1], "grid", x.rank(), x.rank());
  const Shape space = part_of(x.shape(), 2);
  const Shape points = part_of(call[1].shape(), 1, x.rank() - 1);
  require_shape(call[1], "grid", joined({{x.dim(0)}, points, {std::ssize(space)}}));
  const Value grid =
      reshape(convert(call[1], compute_type(x.dtype())), {x.dim(0), 1, element_count(points), std::ssize(space)});

  std::vector<Tap> taps;
  for (size_t axis = 0; axis < space.size(); ++axis) {
    const Value coordinate = squeeze(slice(grid, 3, static_cast<int64_t>(space.size() - 1 - axis), 1), {3});
    taps = crossed(taps, grid_taps(call, coordinate, space[axis]), space[axis]);
  }
  const Value rows = reshape(x, {x.dim(0), x.dim(1), element_count(space)});
  Value total = number_like(x, 0);
  for (const Tap& tap : taps) {
    const Value sample = gather(rows, broadcast(tap.index, {x.dim(0), x.dim(1), grid.dim(2)}), 2);
    total = total + where(tap.is_inside, sample * tap.weight, 0);
  }
  return reshape(total, joined({part_of(x.shape(), 0, 2), points}));
}

Value build_affine_grid(OpCall& call) {
  const Shape space = part_of(integer_settings(call, "size"), 2);
  const auto rank = std::ssize(space);
  require_rank(call[0], "theta", 3, 3);
  require_shape(call[0], "theta", {call[0].dim(0), rank, rank + 1});
  const Shape spread = joined({{call[0].dim(0)}, Shape(rank, 1), {rank}});
  const auto column = [&](int64_t index) { return reshape(slice(call[0], 2, index, 1), spread); };
  Value grid = widen(column(rank));
  for (int64_t axis = 0; axis < rank; ++axis) {
    const auto size = static_cast<double>(space[axis]);
    const Value step = along(grid, 1 + axis, convert(iota(call.graph(), DType::I32, space[axis]), grid.dtype()));
    const Value doubled = call.flag("align_corners") ? 2 * step / std::max(size - 1, 1.0) : (2 * step + 1) / size;
    grid = grid + (doubled - 1) * column(rank - 1 - axis);
  }
  return grid;
}

// The regions' samples along one axis of the image. Each list is [regions, bins, samples].
struct RegionAxis {
  std::vector<Tap> taps;
  Value is_taken;  // A small region takes fewer samples than the largest.
};

RegionAxis sample_regions(OpCall& call, int64_t coordinate, int64_t bins, int64_t size) {
  const bool is_centred = call.choice("coordinate_transformation_mode") == "half_pixel";
  const auto edge = [&](int64_t column) {
    return unsqueeze(slice(call[1], 1, column, 1), 2) * call.number("spatial_scale") - (is_centred ? 0.5 : 0);
  };
  const Value start = edge(coordinate);
  const Value length = edge(coordinate + 2) - start;
  const Value bin = (is_centred ? length : maximum(length, 1)) / static_cast<double>(bins);

  auto most = static_cast<double>(call.integers("sampling_ratio", 1, 0)[0]);
  const Value count = most > 0 ? number_like(bin, most) : apply(Function::Ceil, {bin});
  if (most == 0) most = call.environment().known(maximum(reduce(Function::Max, count, {0}), 1)).at(0).real;
  if (!std::isfinite(most)) fail("a region's size is {}", most);
  const int64_t samples = Scalar::of_real(most).integer;
  require_unrolled(samples, "samples across a bin");

  const auto steps = [&](int64_t many) { return convert(iota(call.graph(), DType::I32, many), bin.dtype()); };
  const Value position =
      start + reshape(steps(bins), {bins, 1}) * bin + (steps(samples) + 0.5) * bin / maximum(count, 1);
  const Value is_taken = broadcast(steps(samples) < count, position.shape());
  // Up to a pixel outside the image, a sample takes the edge.
  const Value is_near = (position >= -1) & (position <= static_cast<double>(size));
  std::vector<Tap> taps = linear_taps(minimum(maximum(position, 0), static_cast<double>(size - 1)), size);
  for (Tap& tap : taps) tap.is_inside = is_near & is_taken;
  return {taps, is_taken};
}

Value build_roi_align(OpCall& call) {
  const Value x = call[0];
  require_rank(x, "x", 4, 4);
  require_rank(call[2], "batch_indices", 1, 1);
  const int64_t regions = call[2].dim(0);
  require_shape(call[1], "rois", {regions, 4});
  RegionAxis down = sample_regions(call, 1, call.integers("output_height", 1, 1)[0], x.dim(2));
  RegionAxis across = sample_regions(call, 0, call.integers("output_width", 1, 1)[0], x.dim(3));

  // As [1, regions, bins down, bins across, samples down, samples across].
  const auto spread = [](RegionAxis& axis, size_t other) {
    const auto widened = [&](Value part) { return unsqueeze(unsqueeze(unsqueeze(part, other + 1), other), 0); };
    for (Tap& tap : axis.taps) tap = {widened(tap.index), widened(tap.weight), widened(tap.is_inside)};
    return widened(axis.is_taken);
  };
  const Value image = convert(checked_index(call[2], x.dim(0)), DType::I64);
  for (Tap& tap : down.taps) tap.index = tap.index + along(tap.index, 0, image) * static_cast<double>(x.dim(2));
  const Value is_taken = unsqueeze(spread(down, 2) & spread(across, 1), 6);
  const Value pixels = reshape(move_axis(x, 1, 3), {1, x.dim(0) * x.dim(2) * x.dim(3), x.dim(1)});

  // The specification's "max" is of the weighted taps, and not of the samples that they add up to.
  const Function combine = call.choice("mode") == "max" ? Function::Max : Function::Add;
  Value samples;
  for (const Tap& tap : crossed(down.taps, across.taps, x.dim(3))) {
    samples = samples ? apply(combine, {samples, weighted_pixels(pixels, tap)}) : weighted_pixels(pixels, tap);
  }
  const Axes within_bin = {4, 5};
  const Value count = sum(convert(is_taken, samples.dtype()), within_bin);
  const Value pooled = combine == Function::Add
                           ? sum(samples, within_bin) / maximum(count, 1)
                           : where(count > 0, reduce(combine, where(is_taken, samples, -kInfinity), within_bin), 0);
  return move_axis(squeeze(pooled, {0, 4, 5}), 3, 1);
}

void translate_roi_align(Translation& t) {
  constexpr int64_t kFirstWithCentres = 16;
  if (t.file.opset < kFirstWithCentres) t.set("coordinate_transformation_mode", "output_half_pixel");
}

// What each window sees, as [batch, positions..., kernel, channels].
Value deformed_windows(OpCall& call, const Sliding& sliding, const Shape& positions) {
  const Value x = call[0];
  const int64_t batch = x.dim(0);
  const int64_t groups = call.integers("offset_group", 1, 1)[0];
  if (x.dim(1) % groups != 0) fail("{} offset groups do not divide the channels of {}", groups, x.type());
  const Shape space = space_of(x);
  const Shape kernel = space_of(call[1]);
  const int64_t area = element_count(kernel);
  const int64_t rank = std::ssize(space);
  require_shape(call[2], "offset", joined({{batch, element_count(Shape{groups, area, rank})}, positions}));
  if (call[4]) require_shape(call[4], "mask", joined({{batch, groups * area}, positions}));

  // Taps are [batch * groups, positions, kernel].
  const Shape points = {element_count(Shape{batch, groups}), element_count(positions), area};
  const Value offsets = reshape(call[2], {points[0], area, rank, points[1]});
  const auto steps = [&](const Shape& shape, size_t axis) {
    const Value all = fill(call.graph(), DType::I32, shape, {});
    return convert(reshape(broadcast(positions_along(all, axis), shape), {all.size()}), compute_type(x.dtype()));
  };
  std::vector<Tap> taps;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Window& window = sliding.windows[axis];
    const Value regular = unsqueeze(steps(positions, axis), 1) * static_cast<double>(window.stride) +
                          steps(kernel, axis) * static_cast<double>(window.dilation) -
                          static_cast<double>(sliding.pads[axis].before);
    const Value offset = swap_last_axes(squeeze(slice(offsets, 2, axis, 1), {2}));
    taps = crossed(taps, linear_taps(regular + offset, space[axis]), space[axis]);
  }
  const Value pixels = swap_last_axes(reshape(x, {points[0], x.dim(1) / groups, element_count(space)}));
  Value total;
  for (Tap& tap : taps) {
    if (call[4]) tap.weight = tap.weight * swap_last_axes(reshape(call[4], {points[0], area, points[1]}));
    total = total ? total + weighted_pixels(pixels, tap) : weighted_pixels(pixels, tap);
  }
  const Value grouped = reshape(total, {batch, groups, points[1], area, pixels.dim(2)});
  return reshape(move_axis(grouped, 1, 3), joined({{batch}, positions, {area, x.dim(1)}}));
}

Value build_deform_conv(OpCall& call) {
  const Value x = call[0];
  const Value w = call[1];
  require_rank(x, "x", 3, 5);
  const Sliding sliding = read_stated(call, kernel_of(call, x, w));
  const Shape positions = part_of(sliding.over(x).shape(), 2, x.rank());
  const int64_t groups = call.integers("group", 1, 1)[0];
  if (w.dim(0) % groups != 0 || x.dim(1) % groups != 0 || x.dim(1) / groups != w.dim(1)) {
    fail("w {} in {} group(s) does not fit x {}", format_shape(w.shape()), groups, format_shape(x.shape()));
  }
  const int64_t area = element_count(space_of(w));
  const Shape rows = {x.dim(0) * element_count(positions), area, groups, w.dim(1)};
  const Value windows = move_axis(reshape(deformed_windows(call, sliding, positions), rows), 2, 0);
  const Value filters = swap_last_axes(reshape(w, {groups, w.dim(0) / groups, w.dim(1), area}));
  const Value product = move_axis(contract(windows, filters, 1, 2), 0, 1);
  const Value y = move_axis(reshape(product, joined({{x.dim(0)}, positions, {w.dim(0)}})), x.rank() - 1, 1);
  return call[3] ? y + along_channels(y, "b", call[3]) : y;
}

}  // namespace

std::vector<Operator> sampling_rows() {
  const Attribute aligned = {"align_corners", Flag, "0"};
  return {
      row("GridSample", "x, grid:other",
          {one_of("mode", R"("linear")", {"nearest", "linear", "bilinear", "cubic", "bicubic"}),
           one_of("padding_mode", R"("zeros")", {"zeros", "border", "reflection"}), aligned},
          Float, build_grid_sample),
      row("AffineGrid", "theta, size?:index", {{"size", Integers}, aligned}, Float, build_affine_grid),
      row("RoiAlign", "x, rois, batch_indices:index",
          {one_of("coordinate_transformation_mode", R"("half_pixel")", {"half_pixel", "output_half_pixel"}),
           one_of("mode", R"("avg")", {"avg", "max"}),
           {"output_height", Integer, "1"},
           {"output_width", Integer, "1"},
           {"sampling_ratio", Integer, "0"},
           {"spatial_scale", Number, "1"}},
          Float, build_roi_align)
          .translated_by(translate_roi_align)
          .constants_from(1)
          .infers(same_rank),
      row("DeformConv", "x, w, offset, b?, mask?",
          sliding_attributes({{"kernel_shape", Integers}, {"group", Integer, "1"}, {"offset_group", Integer, "1"}}),
          Float, build_deform_conv)
          .infers(same_rank),
  };
}

}  // namespace gradc::onnx
