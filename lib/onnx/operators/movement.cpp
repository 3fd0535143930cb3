// ONNX's operators that rearrange a tensor.
#include <algorithm>
#include <array>

#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

Value build_reshape(OpCall& call) {
  const Value x = call[0];
  if (!has_setting(call, "shape")) fail("'shape' is missing");
  Shape shape = integer_settings(call, "shape");
  for (size_t axis = 0; axis < shape.size() && !call.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = x.dim(static_cast<int64_t>(axis));
  }
  return reshape_inferring(x, shape);
}

void translate_reshape(Translation& t) {
  if (!t.has("shape") || (t.integer("allowzero") == 0 && std::ranges::count(t.integers("shape"), 0) > 0)) return;
  t.drop("allowzero");
  t.become_target();
}

void infer_reshape(const Translation& t, ValueInfo& y) {
  const ValueInfo& x = t.input(0);
  const std::optional<Tensor>& shape = t.input(1).value;
  y.rank = t.input(1).width;
  if (!shape || shape->size() == 0) return;
  const int64_t last = shape->integers().back();
  const bool flattens = last == -1 && shape->size() == 1;
  if (last > 0) y.width = last;
  if (flattens && x.rank == 0) y.width = 1;
  if (flattens && x.rank == 1) y.width = x.width;
}

Value build_flatten(OpCall& call) {
  const Value x = call[0];
  const size_t axis = call.integer("axis") == std::ssize(x.shape()) ? x.rank() : call.axis(x);
  return reshape(x, {element_count(part_of(x.shape(), 0, axis)), element_count(part_of(x.shape(), axis))});
}

Value build_squeeze(OpCall& call) {
  const Value x = call[0];
  const bool takes_any = integer_settings(call, "axes").empty();
  Axes axes = axes_setting(call, x.rank());
  const auto is_wide = [&](size_t axis) { return x.shape()[axis] != 1; };
  if (!takes_any && std::ranges::any_of(axes, is_wide)) {
    fail("axes {} of {} do not all have size 1", format_shape(integer_settings(call, "axes")), x.type());
  }
  std::erase_if(axes, is_wide);
  return squeeze(x, axes);
}

Value build_unsqueeze(OpCall& call) {
  Value x = call[0];
  const size_t added = integer_settings(call, "axes").size();
  if (added == 0) return x;
  if (added > kMaxRank) fail("rank {} is past the limit of {}", x.rank() + added, kMaxRank);
  Axes axes = axes_setting(call, x.rank() + added);
  std::ranges::sort(axes);
  for (const size_t axis : axes) x = unsqueeze(x, axis);
  return x;
}

// How many axes the attribute, or else the second input, lists.
std::optional<size_t> axis_count(const Translation& t) {
  if (t.has("axes")) return t.integers("axes").size();
  return t.input(1).value ? std::optional<size_t>(t.input(1).value->size()) : std::nullopt;
}

void infer_squeeze(const Translation& t, ValueInfo& y) {
  const std::optional<size_t> rank = t.input(0).rank;
  if (rank && axis_count(t) > 0 && axis_count(t) <= rank) y.rank = *rank - *axis_count(t);
}

void infer_unsqueeze(const Translation& t, ValueInfo& y) {
  const std::optional<size_t> rank = t.input(0).rank;
  if (rank && axis_count(t)) y.rank = *rank + *axis_count(t);
  if (rank == 0) y.width = 1;
}

Value build_transpose(OpCall& call) {
  const Axes order = all_axes(call[0]);
  return permute(call[0], {order.rbegin(), order.rend()});
}

void translate_transpose(Translation& t) {
  if (t.has("perm")) t.become_target();
}

void infer_transpose(const Translation& t, ValueInfo& y) {
  if (t.has("perm")) y.rank = t.integers("perm").size();
}

Value build_expand(OpCall& call) {
  return broadcast(call[0], broadcast_shapes(call[0].shape(), integer_settings(call, "shape")));
}

void infer_expand(const Translation& t, ValueInfo& y) {
  if (t.input(0).rank && t.input(1).width) y.rank = std::max<size_t>(*t.input(0).rank, *t.input(1).width);
  y.is_matrix = t.input(0).is_matrix;
}

Value build_tile(OpCall& call) {
  const Value x = call[0];
  const Shape repeats = integer_settings(call, "repeats");
  require_count("repeats", repeats.size(), x.rank());
  Shape spaced;
  Shape repeated;
  Shape shape;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    spaced.insert(spaced.end(), {1, x.shape()[axis]});
    repeated.insert(repeated.end(), {repeats[axis], x.shape()[axis]});
    shape.push_back(element_count(Shape{repeats[axis], x.shape()[axis]}));
  }
  return reshape(broadcast(reshape(x, spaced), repeated), shape);
}

Value build_slice(OpCall& call) {
  Value x = call[0];
  const std::vector<int64_t> starts = saturating_settings(call, "starts");
  const std::vector<int64_t> ends = saturating_settings(call, "ends");
  std::vector<int64_t> steps = saturating_settings(call, "steps");
  if (steps.empty()) steps.assign(starts.size(), 1);
  Axes axes = axes_setting(call, x.rank());
  if (integer_settings(call, "axes").empty()) axes.resize(std::min(axes.size(), starts.size()));
  require_count("starts", starts.size(), axes.size());
  require_count("ends", ends.size(), axes.size());
  require_count("steps", steps.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    // Unlike Python's, a backward slice that starts before the first element still takes it.
    const int64_t start = starts[i] < -x.shape()[axes[i]] ? 0 : starts[i];
    x = python_slice(x, axes[i], start, ends[i], steps[i]);
  }
  return x;
}

void translate_slice(Translation& t) {
  // An end of "as far as it goes" is written as the largest i64, which is past what an attribute may hold.
  for (const std::string_view name : {"starts", "ends", "steps"}) {
    Json::Array bounds;
    for (const int64_t bound : t.integers(name)) bounds.emplace_back(std::clamp(bound, -kMaxElements, kMaxElements));
    if (t.has(name)) t.set(name, std::move(bounds));
  }
  const std::vector<int64_t> axes = t.integers("axes", {0});
  const std::vector<int64_t> steps = t.integers("steps", {1});
  const std::vector<int64_t> starts = t.integers("starts");
  const std::vector<int64_t> ends = t.integers("ends");
  const auto is_single = [](const std::vector<int64_t>& list) { return list.size() == 1; };
  if (t.node.args.size() > 1 || !std::ranges::all_of(std::array{axes, steps, starts, ends}, is_single) || steps[0] < 1)
    return;
  t.drop({"axes", "steps", "starts", "ends"});
  t.set("axis", axes[0]);
  t.set("start", starts[0]);
  if (ends[0] < kMaxElements) t.set("stop", ends[0]);
  if (steps[0] != 1) t.set("step", steps[0]);
  t.become_target();
}

void infer_slice(const Translation& t, ValueInfo& y) {
  const ValueInfo& x = t.input(0);
  y.rank = x.rank;
  y.is_matrix = x.is_matrix;
  const std::optional<Tensor>& start = t.input(1).value;
  const std::optional<Tensor>& end = t.input(2).value;
  const bool has_steps = t.file.inputs.size() > 4;
  if (x.rank != 1 || !x.width || has_steps || !start || start->size() != 1 || !end || end->size() != 1) return;
  y.width = sliced_length(*x.width, start->at(0).integer, end->at(0).integer);
}

void infer_concat(const Translation& t, ValueInfo& y) {
  y.rank = t.input(0).rank ? t.input(0).rank : t.input(1).rank;
  if (t.input(0).is_last_axis(t.integer("axis"))) y.width = 0;
  for (size_t i = 0; i < t.file.inputs.size(); ++i) {
    const ValueInfo& part = t.input(i);
    y.is_matrix |= part.is_matrix;
    y.width = y.width && y.width <= kMaxElements && part.width ? std::optional(*y.width + *part.width) : std::nullopt;
  }
}

Results build_split(OpCall& call) {
  const Value x = call[0];
  const size_t axis = call.axis(x);
  const int64_t length = x.shape()[axis];
  const size_t count = call.wanted_results();
  if (call.has("num_outputs")) require_count("num_outputs", count, call.integer("num_outputs"));
  std::vector<int64_t> sizes = integer_settings(call, "split");
  if (sizes.empty()) sizes = even_parts(length, count);
  require_count("split", sizes.size(), count);
  return split(x, axis, sizes, count);
}

Value pad_from_inside(Value x, size_t axis, Padding padding, std::string_view mode) {
  const int64_t cropped = std::max<int64_t>(-padding.before, 0);
  const int64_t length = x.shape()[axis] - cropped + std::min<int64_t>(padding.after, 0);
  if (length < 1) fail("mode '{}' cannot pad an empty axis", mode);
  if (std::min(padding.before, padding.after) >= 0 && std::max(padding.before, padding.after) < length) {
    // Each margin is one view of x, so that no element needs an index.
    const int64_t step = mode == "edge" ? 0 : mode == "wrap" ? 1 : -1;
    const int64_t before = mode == "wrap" ? length - padding.before : -step * padding.before;
    const int64_t after = mode == "wrap" ? 0 : length - 1 + step;
    return concat({slice(x, axis, before, padding.before, step), x, slice(x, axis, after, padding.after, step)}, axis);
  }
  const int64_t period = mode == "wrap" ? length : std::max<int64_t>(2 * length - 2, 1);
  const int64_t added = std::max<int64_t>(padding.before, 0);
  const Shape shape = with_size(x.shape(), axis, x.shape()[axis] + padding.before + padding.after);
  const DType dtype = shape[axis] + period + cropped > INT32_MAX ? DType::I64 : DType::I32;
  const Value position = iota(x.graph(), dtype, shape[axis]);
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  const Value phase = apply(Function::Rem, {position + real(period - added % period), real(period)});
  const Value source = mode == "edge" ? minimum(maximum(position - real(added), 0), real(length - 1))
                                      : where(phase < real(length), phase, real(period) - phase);
  return gather(x, broadcast(along(x, axis, source + real(cropped)), shape), axis);
}

Value build_pad(OpCall& call) {
  Value x = call[0];
  const Axes axes = axes_setting(call, x.rank());
  const std::vector<int64_t> amounts = integer_settings(call, "pads");
  require_count("pads", amounts.size(), 2 * axes.size());
  std::vector<Padding> pads(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) pads[axes[i]] = {amounts[i], amounts[axes.size() + i]};
  if (const std::string mode = call.choice("mode"); mode != "constant") {
    for (const size_t axis : axes) {
      if (pads[axis].before != 0 || pads[axis].after != 0) x = pad_from_inside(x, axis, pads[axis], mode);
    }
    return x;
  }
  if (!call[2]) return pad(x, pads, call.scalar("value", x.dtype()));
  const Value is_inside = pad(all_true(call.graph(), x.shape()), pads);
  return where(is_inside, pad(x, pads), scalar_setting(call, "value", x.dtype()));
}

Value build_center_crop_pad(OpCall& call) {
  Value x = call[0];
  const Axes axes = axes_setting(call, x.rank());
  const Shape sizes = integer_settings(call, "shape");
  require_count("shape", sizes.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) x = slice(x, axes[i], (x.shape()[axes[i]] - sizes[i]) / 2, sizes[i]);
  return x;
}

int64_t block_size(OpCall& call) {
  require_rank(call[0], "x", 4, 4);
  return call.integers("blocksize", 1, 1)[0];
}

Value build_depth_to_space(OpCall& call) {
  const int64_t block = block_size(call);
  const Shape& from = call[0].shape();
  const int64_t channels = from[1] / block / block;
  const Value blocks =
      call.choice("mode") == "DCR"
          ? permute(reshape(call[0], {from[0], block, block, channels, from[2], from[3]}), {0, 3, 4, 1, 5, 2})
          : permute(reshape(call[0], {from[0], channels, block, block, from[2], from[3]}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {from[0], channels, from[2] * block, from[3] * block});
}

Value build_space_to_depth(OpCall& call) {
  const int64_t block = block_size(call);
  const Shape& from = call[0].shape();
  const Value blocks = reshape(call[0], {from[0], from[1], from[2] / block, block, from[3] / block, block});
  return reshape(permute(blocks, call.choice("mode") == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}),
                 {from[0], from[1] * block * block, from[2] / block, from[3] / block});
}

}  // namespace

std::vector<Operator> movement_rows() {
  const Attribute axes = {"axes", Integers};
  const Attribute shape = {"shape", Integers};
  const Attribute order = one_of("mode", R"("DCR")", {"DCR", "CRD"});
  const Attribute block = {"blocksize", Integer, "", true};
  return {
      row("Reshape", "x, shape?:index", {shape, {"allowzero", Flag, "0"}}, Same, build_reshape)
          .moves_small_types()
          .imports_as("reshape", translate_reshape)
          .infers(infer_reshape),
      row("Flatten", "x", {{"axis", Integer, "1"}}, Same, build_flatten)
          .moves_small_types()
          .infers([](const Translation&, ValueInfo& y) { y.rank = 2; }),
      row("Squeeze", "x, axes?:index", {axes}, Same, build_squeeze).moves_small_types().infers(infer_squeeze),
      row("Unsqueeze", "x, axes?:index", {axes}, Same, build_unsqueeze).moves_small_types().infers(infer_unsqueeze),
      row("Transpose", "x", {}, Same, build_transpose)
          .moves_small_types()
          .imports_as("transpose", translate_transpose)
          .infers(infer_transpose),
      row("Expand", "x, shape?:index", {shape}, Same, build_expand).infers(infer_expand),
      row("Tile", "x, repeats?:index", {{"repeats", Integers}}, Same, build_tile),
      row("Slice", "x, starts?:index, ends?:index, axes?:index, steps?:index",
          {{"starts", Integers}, {"ends", Integers}, axes, {"steps", Integers}}, Same, build_slice)
          .imports_as("slice", translate_slice)
          .infers(infer_slice),
      row("Concat").imports_as("concat").since(4).infers(infer_concat),
      row("Split", "x, split?:index", {{"axis", Integer, "0"}, {"split", Integers}, {"num_outputs", Integer}}, Same,
          build_split)
          .with_equal_outputs()
          .infers(same_rank),
      row("Pad", "x, pads?:index, value?, axes?:index",
          {one_of("mode", R"("constant")", {"constant", "reflect", "edge", "wrap"}),
           {"pads", Integers},
           {"value", Number, "0"},
           axes},
          Same, build_pad)
          .moves_small_types()
          .constants_from(1),
      row("CenterCropPad", "x, shape?:index", {shape, axes}, Same, build_center_crop_pad),
      row("DepthToSpace", "x", {block, order}, Same, build_depth_to_space),
      row("SpaceToDepth", "x", {block, order}, Same, build_space_to_depth),
  };
}

}  // namespace gradc::onnx
