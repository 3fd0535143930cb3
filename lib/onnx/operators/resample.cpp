// Resize, whose positions are known as the graph is built, and GridSample, whose positions are data.
#include <algorithm>
#include <cmath>

#include "onnx/operators/families.h"
#include "ops/limits.h"

namespace gradc::onnx {
namespace {

// Keys' cubic kernel, for a distance within 1 and for one from 1 to 2.
template <class Real>
Real cubic_near(Real d, double a) {
  return ((a + 2) * d - (a + 3)) * d * d + 1;
}
template <class Real>
Real cubic_far(Real d, double a) {
  return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

struct ResizedAxis {
  size_t axis;
  int64_t from;
  int64_t to = 0;
  double scale = 1;
  double roi_start = 0;
  double roi_end = 1;
};

std::vector<ResizedAxis> read_resized_axes(OpCall& call) {
  const Axes axes = axes_setting(call, call[0].rank());
  const std::vector<int64_t> sizes = integer_settings(call, "sizes");
  std::vector<double> scales = real_settings(call, "scales");
  std::vector<ResizedAxis> resized_axes;
  for (const size_t axis : axes) resized_axes.push_back({axis, call[0].shape()[axis]});
  if (sizes.empty()) {
    require_count("scales", scales.size(), axes.size());
  } else {
    require_count("sizes", sizes.size(), axes.size());
    scales.resize(axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      scales[i] = sizes[i] == resized_axes[i].from
                      ? 1
                      : static_cast<double>(sizes[i]) / static_cast<double>(resized_axes[i].from);
    }
  }
  const std::string policy = sizes.empty() ? "stretch" : call.choice("keep_aspect_ratio_policy");
  if (policy != "stretch") {
    scales.assign(axes.size(), policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
  }
  const bool crops = call.choice("coordinate_transformation_mode") == "tf_crop_and_resize";
  const std::vector<double> roi = crops ? real_settings(call, "roi") : std::vector<double>{};
  if (crops) require_count("roi", roi.size(), 2 * axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    ResizedAxis& resized = resized_axes[i];
    resized.scale = scales[i];
    const double length = resized.scale * static_cast<double>(resized.from);
    if (!(resized.scale > 0 && length <= INT32_MAX))
      fail("it cannot scale an axis of {} by {}", resized.from, scales[i]);
    // Scales are f32, and so is their product: 10 * 0.7 is 7.
    resized.to = sizes.empty()
                     ? static_cast<int64_t>(static_cast<float>(resized.scale) * static_cast<float>(resized.from))
                     : std::llround(length);
    if (crops) resized.roi_start = roi[i], resized.roi_end = roi[axes.size() + i];
  }
  return resized_axes;
}

double source_position(const ResizedAxis& resized, std::string_view mode, double position) {
  const auto from = static_cast<double>(resized.from);
  const auto to = static_cast<double>(resized.to);
  const double centred = (position + 0.5) / resized.scale - 0.5;
  if (mode == "asymmetric") return position / resized.scale;
  if (mode == "tf_half_pixel_for_nn") return centred + 0.5;
  if (mode == "half_pixel_symmetric") return centred + (from - to / resized.scale) / 2;
  if (mode == "pytorch_half_pixel") return to > 1 ? centred : 0;
  if (mode == "align_corners") return to > 1 ? position * (from - 1) / (to - 1) : 0;
  if (mode == "half_pixel") return centred;
  const double span = (resized.roi_end - resized.roi_start) * (from - 1);
  return resized.roi_start * (from - 1) + (to > 1 ? position * span / (to - 1) : span / 2);
}

int64_t inside(const ResizedAxis& resized, double position) {
  return std::clamp<int64_t>(Scalar::of_real(position).integer, 0, resized.from - 1);
}

Value resize_nearest(OpCall& call, Value x, const ResizedAxis& resized, const std::vector<double>& sources) {
  std::string rule = call.choice("nearest_mode");
  if (rule == "simple")
    rule = resized.scale < 1 ? "ceil" : "floor";  // Opset 10 does not say, and ONNX Runtime does this.
  std::vector<int64_t> positions;
  for (const double exact : sources) {
    // In f32, as the scale is, so that a position that is meant to be whole or a half is.
    const double source = static_cast<float>(exact);
    const double nearest = rule == "round_prefer_floor" ? std::ceil(source - 0.5) : std::floor(source + 0.5);
    positions.push_back(inside(resized, rule == "floor"  ? std::floor(source)
                                        : rule == "ceil" ? std::ceil(source)
                                                         : nearest));
  }
  const int64_t copies = resized.from > 0 && resized.to % resized.from == 0 ? resized.to / resized.from : 0;
  bool only_repeats = copies > 0;
  for (int64_t i = 0; only_repeats && i < resized.to; ++i) only_repeats = positions[i] == i / copies;
  return only_repeats ? repeat_each(x, resized.axis, copies) : pick(x, resized.axis, positions);
}

// A sum of taps, each a gather times its weights.
Value resize_smoothly(OpCall& call, Value x, const ResizedAxis& resized, const std::vector<double>& sources) {
  const bool is_cubic = call.choice("mode") == "cubic";
  const double a = call.number("cubic_coeff_a");
  const double sharpness = call.flag("antialias") ? std::min(resized.scale, 1.0) : 1;
  const bool excludes = call.flag("exclude_outside");
  const auto reach = static_cast<int64_t>(std::ceil((is_cubic ? 2 : 1) / sharpness));
  require_unrolled(2 * reach, "taps");
  require_table(2 * reach * resized.to, "weights");
  const auto weight_at = [&](double source, double position) {
    const double d = std::abs(position - source) * sharpness;
    if (excludes && (position < 0 || position >= static_cast<double>(resized.from))) return 0.0;
    return !is_cubic ? std::max(1 - d, 0.0) : (d <= 1 ? cubic_near(d, a) : (d < 2 ? cubic_far(d, a) : 0));
  };
  std::vector<double> totals(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
      totals[i] += weight_at(sources[i], std::floor(sources[i]) + static_cast<double>(tap));
    }
  }
  Value total;
  for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
    std::vector<int64_t> positions;
    std::vector<double> weights;
    for (size_t i = 0; i < sources.size(); ++i) {
      const double position = std::floor(sources[i]) + static_cast<double>(tap);
      positions.push_back(inside(resized, position));
      weights.push_back(totals[i] == 0 ? 0 : weight_at(sources[i], position) / totals[i]);
    }
    const Value factors = constant(x.graph(), Tensor::of_reals(compute_type(x.dtype()), {resized.to}, weights));
    const Value term = pick(x, resized.axis, positions) * along(x, resized.axis, factors);
    total = total ? total + term : term;
  }
  return total;
}

Value build_resize(OpCall& call) {
  const std::string mode = call.choice("coordinate_transformation_mode");
  const bool is_nearest = call.choice("mode") == "nearest";
  const bool rounds = !is_nearest && !is_float(call[0].dtype());
  Value x = rounds ? convert(call[0], DType::F32) : call[0];
  Value is_outside;
  for (const ResizedAxis& resized : read_resized_axes(call)) {
    if (resized.scale == 1 && resized.roi_start == 0 && resized.roi_end == 1) continue;
    if (resized.to == 0) {
      x = slice(x, resized.axis, 0, 0);
      continue;
    }
    require_table(resized.to, "positions");
    std::vector<double> sources(resized.to);
    std::vector<int64_t> beyond;
    for (int64_t i = 0; i < resized.to; ++i) {
      sources[i] = source_position(resized, mode, static_cast<double>(i));
      beyond.push_back(sources[i] < 0 || static_cast<float>(sources[i]) > static_cast<float>(resized.from - 1) ? 1 : 0);
    }
    x = is_nearest ? resize_nearest(call, x, resized, sources) : resize_smoothly(call, x, resized, sources);
    if (mode != "tf_crop_and_resize") continue;
    const Value flags =
        along(x, resized.axis, constant(x.graph(), Tensor::of_integers(DType::Bool, {resized.to}, beyond)));
    is_outside = is_outside ? is_outside | flags : flags;
  }
  if (is_outside) x = where(is_outside, call.number("extrapolation_value"), x);
  return rounds ? saturate(x, call[0].dtype()) : x;
}

void translate_upsample(Translation& t) {
  if (t.node.args.size() == 2) t.node.args.insert(t.node.args.begin() + 1, named(""));
  t.rename("roi", "scales");  // Where a constant second input was taken for Resize's.
  t.set("coordinate_transformation_mode", "asymmetric");
  t.set("nearest_mode", "floor");
  t.become("onnx.Resize");
}

void translate_resize(Translation& t) {
  constexpr int64_t kFirstWithRegion = 11;
  if (t.file.opset >= kFirstWithRegion) return;
  translate_upsample(t);
  t.set("nearest_mode", "simple");
}

struct Tap {
  Value index;
  Value weight;
  Value is_inside;
};

// The samples along one axis of `size` that make up each point of `grid`, which runs from -1 to 1.
std::vector<Tap> grid_taps(OpCall& call, Value grid, int64_t size) {
  constexpr double kCubicA = -0.75;
  const std::string mode = call.choice("mode");
  const std::string padding = call.choice("padding_mode");
  const auto last = static_cast<double>(size - 1);
  const double low = call.flag("align_corners") ? 0 : -0.5;
  const double span = last - 2 * low;
  const auto reflected = [&](Value position) {
    if (padding != "reflection" || span == 0) return position;
    return low + span - abs(apply(Function::Rem, {abs(position - low), 2 * span}) - span);
  };
  const auto tap = [&](Value position, Value weight) -> Tap {
    const Value held = where(position > 0, minimum(position, last), 0);
    return {convert(held, DType::I64), weight, equal(padding == "zeros" ? position : held, held)};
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
    const std::vector<Tap> own = grid_taps(call, coordinate, space[axis]);
    std::vector<Tap> product;
    for (const Tap& outer : taps) {
      for (const Tap& inner : own) {
        product.push_back({outer.index * static_cast<double>(space[axis]) + inner.index, outer.weight * inner.weight,
                           outer.is_inside & inner.is_inside});
      }
    }
    taps = axis == 0 ? own : product;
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

}  // namespace

std::vector<Operator> resample_rows() {
  const Attribute aligned = {"align_corners", Flag, "0"};
  return {
      row("Resize", "x, roi?:other, scales?:other, sizes?:index",
          {{"roi", Numbers},
           {"scales", Numbers},
           {"sizes", Integers},
           {"axes", Integers},
           one_of("mode", R"("nearest")", {"nearest", "linear", "cubic"}),
           one_of("coordinate_transformation_mode", R"("half_pixel")",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                   "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
           one_of("nearest_mode", R"("round_prefer_floor")",
                  {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"}),
           one_of("keep_aspect_ratio_policy", R"("stretch")", {"stretch", "not_larger", "not_smaller"}),
           {"antialias", Flag, "0"},
           {"cubic_coeff_a", Number, "-0.75"},
           {"exclude_outside", Flag, "0"},
           {"extrapolation_value", Number, "0"}},
          Same, build_resize)
          .translated_by(translate_resize)
          .constants_from(1),
      row("Upsample").imports_as("onnx.Resize", translate_upsample).since(7).constants_from(1),
      row("GridSample", "x, grid:other",
          {one_of("mode", R"("linear")", {"nearest", "linear", "bilinear", "cubic", "bicubic"}),
           one_of("padding_mode", R"("zeros")", {"zeros", "border", "reflection"}), aligned},
          Float, build_grid_sample),
      row("AffineGrid", "theta, size?:index", {{"size", Integers}, aligned}, Float, build_affine_grid),
  };
}

}  // namespace gradc::onnx
