// Resize, whose positions are known as the graph is built.
#include <algorithm>
#include <cmath>

#include "onnx/operators/families.h"
#include "ops/limits.h"
#include "ops/resize.h"

namespace gradc::onnx {
namespace {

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

Value resize_nearest(OpCall& call, Value x, const ResizedAxis& resized, const std::vector<double>& sources) {
  std::string rule = call.choice("nearest_mode");
  if (rule == "simple")
    rule = resized.scale < 1 ? "ceil" : "floor";  // Opset 10 does not say, and ONNX Runtime does this.
  std::vector<double> positions;
  for (const double exact : sources) {
    // In f32, as the scale is, so that a position that is meant to be whole or a half is.
    const double source = static_cast<float>(exact);
    const double nearest = rule == "round_prefer_floor" ? std::ceil(source - 0.5) : std::floor(source + 0.5);
    positions.push_back(rule == "floor" ? std::floor(source) : rule == "ceil" ? std::ceil(source) : nearest);
  }
  return resample_nearest(x, resized.axis, positions);
}

Value resize_smoothly(OpCall& call, Value x, const ResizedAxis& resized, const std::vector<double>& sources) {
  return resample_smoothly(x, resized.axis, sources,
                           {.is_cubic = call.choice("mode") == "cubic",
                            .cubic_a = call.number("cubic_coeff_a"),
                            .sharpness = call.flag("antialias") ? std::min(resized.scale, 1.0) : 1,
                            .excludes_outside = call.flag("exclude_outside")});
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
  if (t.node.args.size() == 2) t.node.args.insert(t.node.args.begin() + 1, absent());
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

}  // namespace

std::vector<Operator> resample_rows() {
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
  };
}

}  // namespace gradc::onnx
