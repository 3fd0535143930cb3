// Ops that read or write at computed positions.
#include <optional>

#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using enum AttributeType;

Value build_scatter(OpCall& call) {
  const Value x = call[0];
  const size_t axis = call.axis(x);
  if (call[1].rank() != 1 && call[1].rank() != x.rank()) {
    fail("indices has shape {}, but must be a vector, or have the rank of x {}", format_shape(call[1].shape()),
         format_shape(x.shape()));
  }
  const Value index = call[1].rank() == 1 ? along(x, axis, call[1]) : call[1];
  const Shape shape = with_size(x.shape(), axis, index.shape()[axis]);
  within("indices", [&] { broadcast(index, shape); });
  const Value updates = within("updates", [&] { return broadcast(call[2], shape); });
  if (x.shape()[axis] == 0 && updates.size() > 0) fail("an index into an empty axis is out of range");
  return scatter_onto(x, checked_index(index, x.shape()[axis]), updates, axis, call.choice("reduce"));
}

Value build_update_slice(OpCall& call) {
  const Value x = call[0];
  const size_t axis = call.axis(x);
  require_rank(call[2], "start", 0, 1);
  if (call[2].size() != 1) require_shape(call[2], "start", axis == 0 ? Shape{} : Shape{x.dim(0)});
  const Value start = along(x, 0, convert(call[2], DType::I64));
  return update_slice(x, call[1], where(start < 0, start + static_cast<double>(x.shape()[axis]), start), axis);
}

// With no count, the whole axis.
Results ranked(OpCall& call, std::optional<int64_t> count, bool largest) {
  const Value x = at_least_vector(call[0]);
  const size_t axis = call.axis(x);
  Results results = top_k(x, axis, count.value_or(x.shape()[axis]), largest);
  if (call[0].rank() == 0 && results[0].size() == 1) return {reshape(results[0], {}), reshape(results[1], {})};
  return results;
}

}  // namespace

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

Value pick(Value x, size_t axis, const std::vector<int64_t>& positions) {
  const DType dtype = x.shape()[axis] > INT32_MAX ? DType::I64 : DType::I32;
  const Shape shape = with_size(x.shape(), axis, std::ssize(positions));
  const Value index = constant(x.graph(), Tensor::of_integers(dtype, {shape[axis]}, positions));
  return gather(x, broadcast(along(x, axis, index), shape), axis);
}

std::vector<Value> top_k(Value x, size_t axis, int64_t count, bool largest) {
  const Value rows = around_axis(x, axis);
  if (count < 0 || count > rows.dim(1)) fail("k is {}, but the axis has {} elements", count, rows.dim(1));
  const Value keys = x.dtype() == DType::Bool ? convert(rows, DType::I32) : widen(rows);
  const Value index = make_node(prim::Top{largest}, {keys}, DType::I64, with_size(rows.shape(), 1, count));
  const Shape shape = with_size(x.shape(), axis, count);
  Value values = gather(rows, index, 1);
  // The derived gradient would add, for which a GPU sorts the positions again. These are distinct.
  if (2 * count > rows.dim(1)) {
    values = with_gradient(values, {rows, index}, [](const GradientRequest& request) {
      const Value zeros = fill(request.gradient.graph(), request.gradient.dtype(), request.inputs[0].shape(), {});
      return std::vector{overwrite(zeros, request.inputs[1], request.gradient, 1)};
    });
  }
  return {reshape(values, shape), reshape(index, shape)};
}

std::vector<Op> index_ops() {
  using enum Typing;
  const Attribute last_axis = {"axis", Integer, "-1"};
  const Attribute descending = {"descending", Flag, "false"};
  return {
      {"take",
       "x, indices:index",
       {{"axis", Integer, "0"}},
       Same,
       "NumPy's take. An index out of range fails the call.",
       [](OpCall& call) { return take(call[0], call[1], call.axis(call[0])); }},
      {"take_along",
       "x, indices:index",
       {last_axis},
       Same,
       "NumPy's take_along_axis.",
       [](OpCall& call) { return take_along(call[0], call[1], call.axis(call[0])); }},
      {"scatter",
       "x, indices:index, updates",
       {{"axis", Integer, "0"}, one_of("reduce", R"("none")", {"none", "add", "mul", "max", "min"})},
       Same,
       "x, with each slice of updates written at its index, or combined with what is there. Of several writes to one "
       "place, the last wins. Indices of x's rank place each element by itself.",
       build_scatter},
      {"update_slice",
       "x, update, start:index",
       {{"axis", Integer, "0"}},
       Same,
       "x, with update written over it from start on. That is a scalar, or [batch]. An update that does not fit fails "
       "the call.",
       build_update_slice},
      {"top_k",
       "x",
       {{"k", Integer, "", true}, last_axis, {"largest", Flag, "true"}},
       AsBuilt,
       "The k largest or smallest, from the most extreme on. Further result: their i64 positions.",
       [](OpCall& call) { return ranked(call, call.integer("k"), call.flag("largest")); }},
      {"sort",
       "x",
       {last_axis, descending},
       AsBuilt,
       "A stable sort, in which NaN is above infinity. Further result: the i64 positions.",
       [](OpCall& call) { return ranked(call, std::nullopt, call.flag("descending")); }},
      {"argsort",
       "x",
       {last_axis, descending},
       AsBuilt,
       "The i64 positions that sort x.",
       [](OpCall& call) { return ranked(call, std::nullopt, call.flag("descending"))[1]; }},
  };
}

}  // namespace gradc
