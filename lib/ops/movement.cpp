// Ops that rearrange or pick elements.
#include <algorithm>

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

Value take(Value x, Value indices, size_t axis) {
  const Value rows = around_axis(x, axis);
  const Value flat = reshape(checked_index(indices, rows.dim(1)), {1, indices.size(), 1});
  const Shape shape = joined({part_of(x.shape(), 0, axis), indices.shape(), part_of(x.shape(), axis + 1)});
  return reshape(gather(rows, broadcast(flat, {rows.dim(0), indices.size(), rows.dim(2)}), 1), shape);
}

Value take_along(Value x, Value indices, size_t axis) {
  require_rank(indices, "indices", x.rank(), x.rank());
  const Shape picked = broadcast_shapes(with_size(x.shape(), axis, indices.shape()[axis]), indices.shape());
  const int64_t length = x.shape()[axis];
  return gather(broadcast(x, with_size(picked, axis, length)), broadcast(checked_index(indices, length), picked), axis);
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
  };
}

std::vector<Op> index_ops() {
  using enum Typing;
  return {
      {"take",
       "x, indices:index",
       {{"axis", Integer, "0"}},
       Same,
       "NumPy's take. An index out of range fails the call.",
       [](OpCall& call) { return take(call[0], call[1], call.axis(call[0])); }},
      {"take_along",
       "x, indices:index",
       {{"axis", Integer, "-1"}},
       Same,
       "NumPy's take_along_axis.",
       [](OpCall& call) { return take_along(call[0], call[1], call.axis(call[0])); }},
  };
}

}  // namespace gradc
