// Ops that count positions, or encode a position or a class in a vector.
#include <cmath>

#include <algorithm>
#include <array>
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/limits.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

int64_t pairs_in(Value x) {
  require_rank(x, "x", 1);
  if (x.dim(-1) % 2 != 0) fail("x has shape {}, but its last axis must hold whole pairs", format_shape(x.shape()));
  return x.dim(-1) / 2;
}

// Shaped to broadcast against `x`, with size 1 in the last axis.
Value rope_positions(OpCall& call) {
  const Value x = call[0];
  const size_t axis = call.axis(x);
  if (axis == x.rank() - 1) fail("attribute 'axis' is that of the positions, which cannot be the last");
  const Value given = call[1];
  if (!given) return positions_along(x, axis);
  require_rank(given, "positions", 1, axis > 0 ? 2 : 1);
  require_shape(given, "positions", given.rank() == 1 ? Shape{x.shape()[axis]} : Shape{x.dim(0), x.shape()[axis]});
  Shape shape(x.rank(), 1);
  shape[0] = given.rank() == 2 ? x.dim(0) : 1;
  shape[axis] = x.shape()[axis];
  return reshape(given, shape);
}

Value build_rope(OpCall& call) {
  const Value x = call[0];
  require_rank(x, "x", 2);
  const double base = call.number("base");
  if (!(base > 0)) fail("attribute 'base' must be positive, not {}", base);
  const DType dtype = compute_type(x.dtype());
  const int64_t pairs = pairs_in(x);
  require_table(pairs, "frequencies");
  Tensor frequencies(dtype, {pairs});
  for (int64_t i = 0; i < pairs; ++i) {
    frequencies.set(i, Scalar::of_real(std::pow(base, -static_cast<double>(i) / static_cast<double>(pairs))));
  }
  const Value angles = convert(rope_positions(call), dtype) * constant(call.graph(), frequencies);
  return rotate_pairs(x, cos(angles), sin(angles), call.flag("interleaved"));
}

Value build_rotate(OpCall& call) {
  const Value x = call[0];
  require_rank(x, "x", 1);
  require_rank(call[1], "cosines", 1);
  require_shape(call[2], "sines", call[1].shape());
  const size_t last = x.rank() - 1;
  const int64_t turned = 2 * call[1].dim(-1);
  Shape pairs = x.shape();
  pairs.back() = turned / 2;
  if (turned > x.dim(-1) || broadcast_shapes(pairs, call[1].shape()) != pairs) {
    fail("cosines have shape {}, but must broadcast to the leading axes of x, {}, and number at most half of its last",
         format_shape(call[1].shape()), format_shape(x.shape()));
  }
  const auto rotated = [&](Value part) {
    return rotate_pairs(part, widen(call[1]), widen(call[2]), call.flag("interleaved"));
  };
  if (turned == x.dim(-1)) return rotated(x);
  return concat({rotated(slice(x, last, 0, turned)), widen(slice(x, last, turned, x.dim(-1) - turned))}, last);
}

Value build_one_hot(OpCall& call) {
  const int64_t classes = call.integers("classes", 1, 1)[0];
  const Value index = unsqueeze(widen(call[0]), call[0].rank());
  const Value checked = make_node(prim::CheckIndex{classes}, {index}, index.dtype(), index.shape());
  const DType narrowest = classes > INT32_MAX ? DType::I64 : DType::I32;
  return cast(equal(convert(checked, narrowest), iota(index.graph(), narrowest, classes)),
              parse_dtype(call.text("dtype")));
}

// A number that is written as an argument arrives as an f32, whose shortest digits are what was written.
double range_argument(OpCall& call, Value given) {
  constexpr double kExactBelow = 0x1p24;
  if (given.size() != 1) fail("an argument has shape {}, but needs one element", format_shape(given.shape()));
  const double number = call.environment().known(given).at(0).real;
  if (given.dtype() != DType::F32 || !given.node().is<prim::Fill>() || !std::isfinite(number)) return number;
  if (std::abs(number) >= kExactBelow) fail("an argument from 2^24 on may have been rounded: give it as an attribute");
  return parse_json(format_scalar(DType::F32, Scalar::of_real(number))).as_number();
}

// Start, end and step. As in Python, a lone argument is the end, unless an attribute gives that.
std::array<double, 3> range_settings(OpCall& call) {
  constexpr std::array<std::string_view, 3> kNames = {"start", "end", "step"};
  const bool is_end_alone = call.args().size() == 1 && !call.has("end");
  std::array<double, 3> settings = {0, 0, 1};
  for (size_t i = 0; i < kNames.size(); ++i) {
    const Value given = !is_end_alone ? call[i] : (i == 1 ? call[0] : Value());
    if (given && call.has(kNames[i])) fail("'{}' is given both as an argument and as an attribute", kNames[i]);
    if (given || call.has(kNames[i])) {
      settings[i] = given ? range_argument(call, given) : call.number(kNames[i]);
    } else if (i == 1) {
      fail("it needs an end");
    }
    if (!std::isfinite(settings[i])) fail("'{}' must be finite, not {}", kNames[i], settings[i]);
  }
  return settings;
}

DType range_dtype(OpCall& call, const std::array<double, 3>& settings) {
  if (call.has("dtype")) return parse_dtype(call.text("dtype"));
  for (const Value given : call.args()) {
    if (given && is_float(given.dtype()) && !given.node().is<prim::Fill>()) return given.dtype();
  }
  return std::ranges::all_of(settings, [](double x) { return x == std::floor(x); }) ? DType::I64 : DType::F32;
}

Value build_arange(OpCall& call) {
  constexpr double kWholeBelow = 0x1p53;
  const std::array<double, 3> settings = range_settings(call);
  const auto [start, end, step] = settings;
  const DType dtype = range_dtype(call, settings);
  if (step == 0) fail("the step cannot be 0");
  const double count = std::max(std::ceil((end - start) / step), 0.0);
  if (count > kMaxElements) fail("a range of {} steps is past the limit of 2^40", count);
  if (count == 0) return fill(call.graph(), dtype, {0}, {});
  for (const double element : {start, start + std::min(count - 1, 1.0) * step, start + (count - 1) * step}) {
    if (!fits_exactly(Scalar::of_real(element), dtype)) fail("{} does not fit {}", element, name_of(dtype));
    if (!is_float(dtype) && std::abs(element) >= kWholeBelow) fail("{} is past the limit of 2^53", element);
  }
  const DType counter = count > INT32_MAX || dtype == DType::I64 ? DType::I64 : DType::I32;
  const Value steps =
      convert(iota(call.graph(), counter, std::llround(count)), is_float(dtype) ? compute_type(dtype) : DType::I64);
  return convert(start == 0 ? steps * step : steps * step + start, dtype);
}

}  // namespace

Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved) {
  // With each pair along an axis of its own, a partner is a flip away, and the whole is one map.
  const size_t across = interleaved ? x.rank() : x.rank() - 1;
  Shape shape = x.shape();
  shape.back() = pairs_in(x);
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(across), 2);
  const Value pairs = reshape(widen(x), shape);
  const auto per_pair = [&](Value angles) { return unsqueeze(angles, angles.rank() - (interleaved ? 0 : 1)); };
  const Value signs = convert(2 * positions_along(pairs, across) - 1, pairs.dtype());
  return reshape(pairs * per_pair(cosines) + flip(pairs, across) * (signs * per_pair(sines)), x.shape());
}

std::vector<Op> encoding_ops() {
  return {
      {"rope",
       "x, positions?:index",
       {{"base", Number, "10000"}, {"axis", Integer, "-2"}, {"interleaved", Flag, "false"}},
       Typing::Float,
       "Rotary position embedding: turns pair i of the last axis by position * base^(-2i / depth). Positions run "
       "along the axis, from 0 unless given as [steps] or [batch, steps].",
       build_rope},
      {"rotate",
       "x, cosines, sines",
       {{"interleaved", Flag, "false"}},
       Typing::Float,
       "As rope, by given angles: turns pair i of the last axis by cosines[..., i] and sines[..., i]. With n angles, "
       "elements from 2n on stay as they are.",
       build_rotate},
      {"one_hot",
       "indices:index",
       {{"classes", Integer, "", true}, {"dtype", Text, "\"i64\""}},
       Typing::AsBuilt,
       "A new last axis, with 1 at each index and 0 elsewhere. An index out of range fails the call.",
       build_one_hot},
      {"arange",
       "start?:other, end?:other, step?:other",
       {{"start", Number}, {"end", Number}, {"step", Number}, {"dtype", Text}},
       Typing::AsBuilt,
       "From start (0) up to but not including end, step (1) apart. Each is an argument or an attribute, and a lone "
       "argument is the end. Whole numbers give i64, and others f32.",
       build_arange},
  };
}

}  // namespace gradc
