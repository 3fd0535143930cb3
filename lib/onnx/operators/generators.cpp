// ONNX's operators that make a tensor from shapes and positions.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/operators/families.h"
#include "ops/limits.h"

namespace gradc::onnx {
namespace {

Value build_shape(OpCall& call) {
  const auto rank = std::ssize(call[0].shape());
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const Shape sizes =
      part_of(call[0].shape(), bound(call.integer("start")), call.has("end") ? bound(call.integer("end")) : rank);
  return constant(call.graph(), Tensor::of_integers(DType::I64, {std::ssize(sizes)}, sizes));
}

void infer_shape(const Translation& t, ValueInfo& y) {
  y.rank = 1;
  if (!t.input(0).rank) return;
  const auto rank = static_cast<int64_t>(*t.input(0).rank);
  y.width = sliced_length(rank, t.integer("start"), t.has("end") ? t.integer("end") : rank);
}

Value build_constant_of_shape(OpCall& call) {
  const DType dtype = dtype_attribute(call, "dtype", DType::F32);
  return fill(call.graph(), dtype, integer_settings(call, "shape"), call.scalar("value", dtype));
}

void translate_constant_of_shape(Translation& t) {
  if (!t.file.value) return;
  t.set("dtype", t.file.value->type);
  if (!dtype_of(t.file.value->type)) return;
  if (element_count(t.file.value->shape) != 1) fail("its value must have one element");
  t.set("value", element_json(t.file.value->values(), 0));
}

void infer_constant_of_shape(const Translation& t, ValueInfo& y) {
  if (t.file.value) y.dtype = dtype_of(t.file.value->type);
  if (t.file.value) y.small_type = small_type(t.file.value->type);
  y.rank = t.input(0).width;
}

// Floats are subtracted in their own type, as they round there. Integers could overflow in theirs.
double range_count(OpCall& call) {
  const auto known = [&](Value x) { return call.environment().known(reshape(x, {})).at(0); };
  if (is_float(call[0].dtype())) return std::ceil(known(call[1] - call[0]).real / known(call[2]).real);
  const auto exact = [&](size_t index) { return static_cast<long double>(known(call[index]).integer); };
  return static_cast<double>(std::ceil((exact(1) - exact(0)) / exact(2)));
}

Value build_range(OpCall& call) {
  const Value start = widen(reshape(call[0], {}));
  const Value delta = reshape(call[2], {});
  const double count = range_count(call);
  if (!std::isfinite(count) || count > kMaxElements) fail("a range of {} steps is past the limit of 2^40", count);
  const Value steps =
      iota(call.graph(), count > INT32_MAX ? DType::I64 : DType::I32, std::llround(std::max(count, 0.0)));
  return start + convert(steps, start.dtype()) * delta;
}

// How far each element of the last two axes is above the diagonal.
Value diagonal_offsets(Value x) {
  return convert(positions_along(x, x.rank() - 1), DType::I64) - convert(positions_along(x, x.rank() - 2), DType::I64);
}

Value build_eye(OpCall& call) {
  require_rank(call[0], "x", 2, 2);
  return cast(equal(diagonal_offsets(call[0]), call.number("k")), dtype_attribute(call, "dtype", call[0].dtype()));
}

Value build_triangle(OpCall& call) {
  require_rank(call[0], "x", 2);
  const Value offsets = diagonal_offsets(call[0]);
  const Value k = scalar_setting(call, "k", DType::I64);
  return where(call.flag("upper") ? offsets >= k : offsets <= k, call[0], 0);
}

Value build_one_hot(OpCall& call) {
  const int64_t depth = integer_setting(call, "depth");
  const size_t axis = resolve_axis(call.integer("axis"), call[0].rank() + 1);
  const Value index = unsqueeze(cast(call[0], DType::I64), axis);
  const Value values = reshape(call[2], {2});
  const Value is_hot = equal(where(index < 0, index + static_cast<double>(depth), index),
                             along(index, axis, iota(call.graph(), DType::I64, depth)));
  return where(is_hot, slice(values, 0, 1, 1), slice(values, 0, 0, 1));
}

// a0 - a1 cos(t) + a2 cos(2t), over one period.
Value cosine_window(OpCall& call, double a0, double a1, double a2) {
  const int64_t size = integer_setting(call, "size");
  require_table(size, "samples");
  Tensor window(dtype_attribute(call, "output_datatype", DType::F32), {size});
  const auto period = static_cast<double>(window.size() - (call.flag("periodic") ? 0 : 1));
  for (int64_t i = 0; i < window.size(); ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / period;
    window.set(i, Scalar::of_real(a0 - a1 * std::cos(angle) + a2 * std::cos(2 * angle)));
  }
  return constant(call.graph(), window);
}

// The row's defaults are the coefficients from before they could be given.
void translate_hamming(Translation& t) {
  constexpr int64_t kFirstWithCoefficients = 29;
  if (t.file.opset < kFirstWithCoefficients) return;
  if (!t.has("alpha")) t.set("alpha", 0.54);
  if (!t.has("beta")) t.set("beta", 0.46);
}

Operator window_function_row(std::string_view name, Value (*build)(OpCall&), std::vector<Attribute> own = {}) {
  own.insert(own.begin(), {{"size", Integer}, {"periodic", Flag, "1"}, {"output_datatype", Text}});
  return row(name, "size?:index", std::move(own), AsBuilt, build).gives_dtype_in("output_datatype").gives(DType::F32);
}

}  // namespace

std::vector<Operator> generator_rows() {
  return {
      row("Shape", "x", {{"start", Integer, "0"}, {"end", Integer}}, AsBuilt, build_shape)
          .reads_small_types()
          .gives(DType::I64)
          .infers(infer_shape),
      row("Size", "x", {}, AsBuilt,
          [](OpCall& call) { return fill(call.graph(), DType::I64, {}, Scalar::of_integer(call[0].size())); })
          .reads_small_types()
          .gives(DType::I64),
      row("ConstantOfShape", "shape?:index", {{"shape", Integers}, {"value", Number, "0"}, {"dtype", Text}}, AsBuilt,
          build_constant_of_shape)
          .translated_by(translate_constant_of_shape)
          .reads_small_types()
          .gives_dtype_in("dtype")
          .gives(DType::F32)
          .infers(infer_constant_of_shape),
      row("Range", "start, limit, delta", {}, Same, build_range).ignores({"stash_type"}).constants_from(0),
      row("EyeLike", "x", {{"dtype", Text}, {"k", Integer, "0"}}, AsBuilt, build_eye)
          .gives_dtype_in("dtype")
          .gives_dtype_of(0),
      row("Trilu", "x, k?:index", {{"k", Integer, "0"}, {"upper", Flag, "1"}}, Same, build_triangle),
      row("OneHot", "indices:other, depth?:other, values", {{"depth", Integer}, {"axis", Integer, "-1"}}, Same,
          build_one_hot)
          .constants_from(1),
      window_function_row("HannWindow", [](OpCall& call) { return cosine_window(call, 0.5, 0.5, 0); }),
      window_function_row(
          "HammingWindow",
          [](OpCall& call) { return cosine_window(call, call.number("alpha"), call.number("beta"), 0); },
          {{"alpha", Number, "0.5434782608695652"}, {"beta", Number, "0.45652173913043476"}})
          .translated_by(translate_hamming),
      window_function_row("BlackmanWindow", [](OpCall& call) { return cosine_window(call, 0.42, 0.5, 0.08); }),
  };
}

}  // namespace gradc::onnx
