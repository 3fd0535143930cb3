// Ops that rearrange elements.
#include <algorithm>

#include <numeric>
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

Value build_transpose(OpCall& call) {
  const Value x = call[0];
  if (!call.has("perm")) {
    require_rank(x, "x", 2);
    return swap_last_axes(x);
  }
  const std::vector<int64_t> perm = call.integers("perm");
  Axes order;
  for (const int64_t axis : perm) order.push_back(resolve_axis(axis, x.rank()));
  if (!std::ranges::is_permutation(order, all_axes(x))) {
    fail("perm {} must name each axis of {} once", format_shape(perm), format_shape(x.shape()));
  }
  return permute(x, order);
}

Value build_broadcast(OpCall& call) {
  const Value x = call[0];
  Shape shape = call.integers("shape");
  for (size_t back = 1; back <= std::min(shape.size(), x.rank()); ++back) {
    int64_t& size = shape[shape.size() - back];
    if (size == -1) size = x.shape()[x.rank() - back];
  }
  return broadcast(x, shape);
}

Value build_slice(OpCall& call) {
  const auto bound = [&](std::string_view name) {
    return call.has(name) ? std::optional(call.integer(name)) : std::nullopt;
  };
  return python_slice(call[0], call.axis(call[0]), bound("start"), bound("stop"), call.integer("step"));
}

Value build_pad(OpCall& call) {
  const Value x = call[0];
  const std::vector<Padding> pads = call.paddings("pads");
  if (pads.size() != x.rank()) {
    fail("pads has {} pairs, but {} needs one for each axis", pads.size(), format_shape(x.shape()));
  }
  return pad(x, pads, call.scalar("value", x.dtype()));
}

Value build_stack(OpCall& call) {
  const size_t axis = resolve_axis(call.integer("axis"), call[0].rank() + 1);
  std::vector<Value> parts;
  for (const Value part : call.args()) {
    if (part.shape() != call[0].shape()) fail("cannot stack {} on {}", part.type(), call[0].type());
    parts.push_back(unsqueeze(part, axis));
  }
  return concat(parts, axis);
}

Results build_split(OpCall& call) {
  const size_t axis = call.axis(call[0]);
  const int64_t length = call[0].shape()[axis];
  const size_t count = call.wanted_results();
  if (call.attribute("sizes").is_array()) return split(call[0], axis, call.integers("sizes"), count);
  if (!call.has("sizes")) {
    if (count == 1) fail("it needs 'sizes', or names for its further parts in 'results'");
    return split(call[0], axis, even_parts(length, count), count);
  }
  const int64_t each = call.integers("sizes", 1, 1)[0];
  Results parts;
  for (int64_t start = 0; parts.size() < count && start < std::max<int64_t>(length, 1); start += each) {
    parts.push_back(slice(call[0], axis, start, std::min(each, length - start)));
  }
  return parts;
}

Value build_squeeze(OpCall& call) {
  const Value x = call[0];
  if (x.rank() == 0) return x;
  Axes axes = resolve_axes(call.has("axis") ? call.integers("axis") : std::vector<int64_t>{}, x.rank());
  std::erase_if(axes, [&](size_t axis) { return x.shape()[axis] != 1; });
  return squeeze(x, axes);
}

Value rolled(Value x, size_t axis, int64_t shift) {
  const int64_t length = x.shape()[axis];
  if (length == 0 || shift % length == 0) return x;
  const int64_t wrapped = (shift % length + length) % length;
  return concat({slice(x, axis, length - wrapped, wrapped), slice(x, axis, 0, length - wrapped)}, axis);
}

Value build_roll(OpCall& call) {
  const std::vector<int64_t> shifts = call.integers("shifts");
  const std::vector<int64_t> axes = call.has("axis") ? call.integers("axis") : std::vector<int64_t>{0};
  if (shifts.size() != axes.size()) fail("it needs one shift for each axis, not {} for {}", shifts.size(), axes.size());
  Value x = call.has("axis") ? call[0] : reshape(call[0], {call[0].size()});
  for (size_t i = 0; i < axes.size(); ++i) x = rolled(x, resolve_axis(axes[i], x.rank()), shifts[i]);
  return reshape(x, call[0].shape());
}

Op triangle_op(std::string name, bool is_upper, std::string_view summary) {
  return {std::move(name), "x", {{"diagonal", Integer, "0"}}, Typing::Same, summary, [is_upper](OpCall& call) {
            const Value x = call[0];
            require_rank(x, "x", 2);
            const DType dtype = x.dim(-2) + x.dim(-1) > INT32_MAX ? DType::I64 : DType::I32;
            const auto diagonal = static_cast<double>(std::clamp(call.integer("diagonal"), -x.dim(-2), x.dim(-1)));
            const Value edge = convert(positions_along(x, x.rank() - 2), dtype) + diagonal;
            const Value column = convert(positions_along(x, x.rank() - 1), dtype);
            return where(is_upper ? column >= edge : column <= edge, x, 0);
          }};
}

}  // namespace

Value reshape_inferring(Value x, Shape shape) {
  const auto inferred = std::ranges::find(shape, -1);
  if (inferred == shape.end()) return reshape(x, shape);
  if (std::ranges::count(shape, -1) > 1) fail("shape {} has more than one -1", format_shape(shape));
  const std::string asked = format_shape(shape);
  *inferred = 1;
  const int64_t rest = element_count(shape);
  if (rest == 0 || x.size() % rest != 0) {
    fail("cannot reshape {} ({} elements) to {}", format_shape(x.shape()), x.size(), asked);
  }
  *inferred = x.size() / rest;
  return reshape(x, shape);
}

Value python_slice(Value x, size_t axis, std::optional<int64_t> start, std::optional<int64_t> stop, int64_t step) {
  if (step == 0) fail("the step cannot be 0");
  const int64_t size = x.shape()[axis];
  step = std::clamp(step, -size - 1, size + 1);
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto resolve = [&](int64_t index) { return std::clamp(index < 0 ? index + size : index, low, high); };
  const int64_t first = start ? resolve(*start) : (step > 0 ? low : high);
  const int64_t end = stop ? resolve(*stop) : (step > 0 ? high : low);
  const int64_t distance = std::max<int64_t>(0, step > 0 ? end - first : first - end);
  return slice(x, axis, first, ceil_div(distance, std::abs(step)), step);
}

std::vector<Value> split(Value x, size_t axis, const Shape& sizes, size_t count) {
  const int64_t length = x.shape()[axis];
  const auto fits = [&](int64_t size) { return size >= 0 && size <= length; };
  if (!std::ranges::all_of(sizes, fits) || std::reduce(sizes.begin(), sizes.end()) != length || sizes.empty()) {
    fail("parts of {} do not make up an axis of {}", format_shape(sizes), length);
  }
  std::vector<Value> parts;
  int64_t start = 0;
  for (const int64_t size : part_of(sizes, 0, count)) {
    parts.push_back(slice(x, axis, start, size));
    start += size;
  }
  return parts;
}

Shape even_parts(int64_t length, size_t count) {
  const int64_t each = ceil_div(length, static_cast<int64_t>(count));
  Shape sizes;
  for (int64_t left = length; sizes.size() < count; left -= sizes.back()) sizes.push_back(std::min(each, left));
  return sizes;
}

Value repeat_each(Value x, size_t axis, int64_t count) {
  if (count == 1) return x;
  const Value spaced = unsqueeze(x, axis + 1);
  const Value repeated = broadcast(spaced, with_size(spaced.shape(), axis + 1, count));
  return reshape(repeated, with_size(x.shape(), axis, x.shape()[axis] * count));
}

std::vector<Op> movement_ops() {
  using enum Typing;
  return {
      {"reshape",
       "x",
       {{"shape", Integers, "", true}},
       Same,
       "The same elements in a new shape; one size may be -1.",
       [](OpCall& call) { return reshape_inferring(call[0], call.integers("shape")); }},
      {"transpose",
       "x",
       {{"perm", Integers}},
       Same,
       "Reorders the axes, by default swapping the last two.",
       build_transpose},
      {"broadcast",
       "x",
       {{"shape", Integers, "", true}},
       Same,
       "Repeats axes of size 1; -1 keeps a size.",
       build_broadcast},
      {"slice",
       "x",
       {{"axis", Integer, "0"}, {"start", Integer}, {"stop", Integer}, {"step", Integer, "1"}},
       Same,
       "Python's x[start:stop:step] along one axis.",
       build_slice},
      {"concat",
       "x...",
       {{"axis", Integer, "0"}},
       Same,
       "Joins tensors along an axis.",
       [](OpCall& call) { return concat(call.args(), call.axis(call[0])); }},
      {"pad",
       "x",
       {{"pads", Pairs, "", true}, {"value", Number, "0"}},
       Same,
       "Adds [before, after] elements to each axis; negative amounts crop.",
       build_pad},
      {"stack", "x...", {{"axis", Integer, "0"}}, Same, "Joins tensors of one shape along a new axis.", build_stack},
      {"split",
       "x",
       {{"sizes", Integers}, {"axis", Integer, "0"}},
       Same,
       "Cuts an axis into parts of one size, or of a list of sizes. With none, there are as many parts as named "
       "results. Further results: the parts after the first.",
       build_split},
      {"squeeze",
       "x",
       {{"axis", Integers}},
       Same,
       "Drops those of the axes, by default all, that have size 1.",
       build_squeeze},
      {"unsqueeze",
       "x",
       {{"axis", Integer, "0"}},
       Same,
       "Adds an axis of size 1.",
       [](OpCall& call) { return unsqueeze(call[0], resolve_axis(call.integer("axis"), call[0].rank() + 1)); }},
      {"roll",
       "x",
       {{"shifts", Integers, "", true}, {"axis", Integers}},
       Same,
       "Moves elements to later positions, and the last ones to the front. With no axis, x counts as flat.",
       build_roll},
      triangle_op("tril", false, "Zeroes what lies above a diagonal of the last two axes."),
      triangle_op("triu", true, "Zeroes what lies below a diagonal of the last two axes."),
  };
}

}  // namespace gradc
