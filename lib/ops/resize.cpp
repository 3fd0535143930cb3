#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include <utility>
#include "ops/composites.h"
#include "ops/limits.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

int64_t clamped_position(double position, int64_t length) {
  if (length == 0) fail("an empty axis has nothing to resample");
  return std::clamp<int64_t>(Scalar::of_real(position).integer, 0, length - 1);
}

// For each new position along an axis, the old ones that it adds up.
struct WeightedSource {
  int64_t position;
  double weight;
};
using Sources = std::vector<std::vector<WeightedSource>>;

size_t most_taps(const Sources& sources) {
  size_t most = 0;
  for (const auto& own : sources) most = std::max(most, own.size());
  return most;
}

Sources transposed(const Sources& sources, int64_t length) {
  Sources users(length);
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    for (const auto [position, weight] : sources[i]) users[position].push_back({i, weight});
  }
  return users;
}

// A sum of taps, each a gather times its weights.
Value weighted_sums(Value x, size_t axis, const Sources& sources) {
  const int64_t count = std::ssize(sources);
  Value total = fill(x.graph(), compute_type(x.dtype()), with_size(x.shape(), axis, count), {});
  for (size_t tap = 0, taps = most_taps(sources); tap < taps; ++tap) {
    std::vector<int64_t> positions;
    std::vector<double> weights;
    bool has_gaps = false;
    for (const auto& own : sources) {
      // One that has run out repeats its last source, with no weight.
      positions.push_back(own.empty() ? 0 : own[std::min(tap, own.size() - 1)].position);
      weights.push_back(tap < own.size() ? own[tap].weight : 0);
      has_gaps |= tap >= own.size();
    }
    const Value factors = along(x, axis, constant(x.graph(), Tensor::of_reals(total.dtype(), {count}, weights)));
    Value term = pick(x, axis, positions) * factors;
    if (has_gaps) term = where(equal(factors, 0), 0, term);
    total = tap == 0 ? term : total + term;
  }
  return total;
}

// `y`, which is those sums of `x`. Its gradient gathers too, where the derived one would scatter once for each tap.
Value as_sums_of(Value y, Value x, size_t axis, const Sources& sources) {
  constexpr size_t kMostTaps = 32;
  if (!is_float(x.dtype()) || x.shape()[axis] > static_cast<int64_t>(kMostTaps * sources.size())) return y;
  Sources users = transposed(sources, x.shape()[axis]);
  if (most_taps(users) > kMostTaps) return y;
  return with_gradient(y, {x}, [axis, users = std::move(users)](const GradientRequest& request) {
    return std::vector{weighted_sums(request.gradient, axis, users)};
  });
}

struct Stretch {
  int64_t size;
  double step;  // How far apart the new positions lie among the old.
};

std::vector<Stretch> read_stretches(OpCall& call, const Shape& space) {
  if (call.has("size") == call.has("scale_factor")) fail("it needs either 'size' or 'scale_factor'");
  std::vector<Stretch> stretches;
  if (call.has("size")) {
    for (const int64_t size : call.integers("size", space.size(), 1))
      stretches.push_back({size, static_cast<double>(space[stretches.size()]) / static_cast<double>(size)});
    return stretches;
  }
  std::vector<double> factors = call.numbers("scale_factor");
  if (factors.size() == 1) factors = std::vector(space.size(), factors.front());
  if (factors.size() != space.size()) {
    fail("attribute 'scale_factor' needs 1 or {} numbers, not {}", space.size(), factors.size());
  }
  for (size_t i = 0; i < space.size(); ++i) {
    const double size = std::floor(factors[i] * static_cast<double>(space[i]));
    if (!(size >= 1 && size <= INT32_MAX)) fail("it cannot scale an axis of {} by {}", space[i], factors[i]);
    stretches.push_back({std::llround(size), 1 / factors[i]});
  }
  return stretches;
}

Value stretch_nearest(Value x, size_t axis, Stretch stretch, bool from_centres) {
  std::vector<double> sources(stretch.size);
  for (int64_t i = 0; i < stretch.size; ++i) {
    // In f32, so that a position on the border between two elements falls where PyTorch's does.
    sources[i] = std::floor((static_cast<float>(i) + (from_centres ? 0.5F : 0.0F)) * static_cast<float>(stretch.step));
  }
  return resample_nearest(x, axis, sources);
}

Value stretch_smoothly(OpCall& call, Value x, size_t axis, Stretch stretch) {
  const bool aligns = call.flag("align_corners");
  if (aligns)
    stretch.step = static_cast<double>(x.shape()[axis] - 1) / std::max(static_cast<double>(stretch.size - 1), 1.0);
  std::vector<double> sources(stretch.size);
  for (int64_t i = 0; i < stretch.size; ++i) {
    sources[i] = aligns ? static_cast<double>(i) * stretch.step : (static_cast<double>(i) + 0.5) * stretch.step - 0.5;
  }
  const bool is_cubic = call.choice("mode").ends_with("cubic");
  if (!call.flag("antialias")) return resample_smoothly(x, axis, sources, {.is_cubic = is_cubic});
  return resample_smoothly(
      x, axis, sources,
      {.is_cubic = is_cubic, .cubic_a = -0.5, .sharpness = std::min(1 / stretch.step, 1.0), .excludes_outside = true});
}

Value build_resize(OpCall& call) {
  Value x = call[0];
  const std::string mode = call.choice("mode");
  const bool is_nearest = mode.starts_with("nearest");
  if ((is_nearest ? 1 : 0) + (call.flag("align_corners") ? 1 : 0) + (call.flag("antialias") ? 1 : 0) > 1) {
    fail("a nearest mode, 'align_corners' and 'antialias' exclude each other");
  }
  if (!is_nearest && !is_float(x.dtype())) fail("mode '{}' needs floats, not {}: cast x", mode, name_of(x.dtype()));
  const std::vector<Stretch> stretches = read_stretches(call, space_of(x));
  // The last axis is gathered an element at a time, so it goes when x is smallest: after those that shrink.
  Axes order = axes_from(x, 2);
  std::ranges::reverse(order);
  std::stable_partition(order.begin(), order.end(),
                        [&](size_t axis) { return axis + 1 < x.rank() && stretches[axis - 2].step > 1; });
  for (const size_t axis : order) {
    const Stretch stretch = stretches[axis - 2];
    require_table(stretch.size, "positions");
    if (stretch.size == x.shape()[axis] && stretch.step == 1) continue;
    x = is_nearest ? stretch_nearest(x, axis, stretch, mode == "nearest-exact")
                   : stretch_smoothly(call, x, axis, stretch);
  }
  return x;
}

}  // namespace

Value resample_nearest(Value x, size_t axis, const std::vector<double>& sources) {
  const int64_t length = x.shape()[axis];
  const int64_t count = std::ssize(sources);
  std::vector<int64_t> positions(count);
  std::ranges::transform(sources, positions.begin(), [&](double source) { return clamped_position(source, length); });
  const int64_t copies = length > 0 && count % length == 0 ? count / length : 0;
  bool only_repeats = copies > 0;
  for (int64_t i = 0; only_repeats && i < count; ++i) only_repeats = positions[i] == i / copies;
  if (only_repeats) return repeat_each(x, axis, copies);
  Sources each;
  for (const int64_t position : positions) each.push_back({{position, 1}});
  return as_sums_of(pick(x, axis, positions), x, axis, each);
}

Value resample_smoothly(Value x, size_t axis, const std::vector<double>& sources, const Interpolation& how) {
  const int64_t count = std::ssize(sources);
  const auto reach = static_cast<int64_t>(std::ceil((how.is_cubic ? 2 : 1) / how.sharpness));
  require_unrolled(2 * reach, "taps");
  require_table(2 * reach * count, "weights");
  const auto weight_at = [&](double source, double position) {
    const double d = std::abs(position - source) * how.sharpness;
    if (how.excludes_outside && (position < 0 || position >= static_cast<double>(x.shape()[axis]))) return 0.0;
    return !how.is_cubic ? std::max(1 - d, 0.0)
                         : (d <= 1 ? cubic_near(d, how.cubic_a) : (d < 2 ? cubic_far(d, how.cubic_a) : 0));
  };
  Sources each;
  for (const double source : sources) {
    std::vector<WeightedSource>& own = each.emplace_back();
    double total = 0;
    for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
      const double position = std::floor(source) + static_cast<double>(tap);
      const double weight = weight_at(source, position);
      total += weight;
      // A widened kernel is rounded up to whole taps, of which the outermost are often idle.
      if (weight != 0 || how.sharpness == 1) own.push_back({clamped_position(position, x.shape()[axis]), weight});
    }
    for (WeightedSource& one : own) one.weight = total == 0 ? 0 : one.weight / total;
  }
  return as_sums_of(weighted_sums(x, axis, each), x, axis, each);
}

Op resize_op() {
  return {"resize",
          "x",
          {{"size", Integers},
           {"scale_factor", Numbers},
           one_of("mode", R"("nearest")",
                  {"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "cubic", "bicubic"}),
           {"align_corners", Flag, "false"},
           {"antialias", Flag, "false"}},
          Typing::Same,
          "PyTorch's interpolate: resamples the axes of x[batch, channels, ...] after the channels.",
          build_resize};
}

}  // namespace gradc
