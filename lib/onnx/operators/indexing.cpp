// ONNX's operators that read or write at computed positions.
#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

void infer_gather(const Translation& t, ValueInfo& y) {
  const ValueInfo& x = t.input(0);
  if (x.rank > 0 && t.input(1).rank) y.rank = *x.rank + *t.input(1).rank - 1;
  if (x.rank >= 2 && t.integer("axis") == 0) y.width = x.width;
}

// The elements of `x` that lie within `shape`, on every axis but one.
Value cropped_to(Value x, const Shape& shape, size_t kept) {
  require_rank(x, "x", shape.size(), shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis == kept) continue;
    if (shape[axis] > x.shape()[axis]) fail("indices {} reach past x {}", format_shape(shape), format_shape(x.shape()));
    x = slice(x, axis, 0, shape[axis]);
  }
  return x;
}

Value build_gather_elements(OpCall& call) {
  const size_t axis = call.axis(call[0]);
  return take_along(cropped_to(call[0], call[1].shape(), axis), call[1], axis);
}

Value build_scatter_elements(OpCall& call) {
  const Value x = call[0];
  const size_t axis = call.axis(x);
  require_shape(call[2], "updates", call[1].shape());
  const Value part = cropped_to(x, call[1].shape(), axis);
  const Value written =
      scatter_onto(part, checked_index(call[1], x.shape()[axis]), call[2], axis, call.choice("reduction"));
  if (part.shape() == x.shape()) return written;
  std::vector<Padding> rest;
  for (size_t i = 0; i < x.rank(); ++i) rest.push_back({0, x.shape()[i] - part.shape()[i]});
  return where(pad(all_true(call.graph(), part.shape()), rest), pad(written, rest), x);
}

// x as [batch, addressed, rest], and tuples of indices as positions in its middle axis: [batch, count, 1].
struct Addressing {
  Value rows;
  Value index;
  Shape picked;
};

Addressing address(Value x, Value tuples, int64_t batch_axes) {
  require_rank(tuples, "indices", 1);
  const size_t first = resolve_axis(batch_axes, tuples.rank());
  const size_t end = first + tuples.dim(-1);
  if (end > x.rank() || part_of(x.shape(), 0, first) != part_of(tuples.shape(), 0, first)) {
    fail("indices {} do not address x {}", format_shape(tuples.shape()), format_shape(x.shape()));
  }
  const auto count = [](Value of, size_t from, size_t to) { return element_count(part_of(of.shape(), from, to)); };
  const Shape flat = {count(x, 0, first), count(tuples, first, tuples.rank() - 1), 1};
  Value index = fill(x.graph(), DType::I64, flat, {});
  for (size_t axis = first; axis < end; ++axis) {
    const Value component = reshape(slice(tuples, tuples.rank() - 1, static_cast<int64_t>(axis - first), 1), flat);
    index =
        index * static_cast<double>(x.shape()[axis]) + convert(checked_index(component, x.shape()[axis]), DType::I64);
  }
  return {reshape(x, {flat[0], count(x, first, end), count(x, end, x.rank())}), index,
          joined({part_of(tuples.shape(), 0, tuples.rank() - 1), part_of(x.shape(), end)})};
}

Value build_gather_nd(OpCall& call) {
  const Addressing to = address(call[0], call[1], call.integer("batch_dims"));
  return reshape(gather(to.rows, broadcast(to.index, with_size(to.index.shape(), 2, to.rows.dim(2))), 1), to.picked);
}

Value build_scatter_nd(OpCall& call) {
  const Addressing to = address(call[0], call[1], 0);
  require_shape(call[2], "updates", to.picked);
  const Value updates = reshape(call[2], with_size(to.index.shape(), 2, to.rows.dim(2)));
  return reshape(scatter_onto(to.rows, to.index, updates, 1, call.choice("reduction")), call[0].shape());
}

Value build_tensor_scatter(OpCall& call) {
  const Value cache = call[0];
  const Value update = call[1];
  const size_t axis = call.axis(cache);
  if (axis == 0) fail("the axis cannot be that of the batch");
  if (call[2]) require_shape(call[2], "write_indices", {cache.dim(0)});
  const Value start = along(cache, 0, call[2] ? convert(call[2], DType::I64) : fill(call.graph(), DType::I64, {}, {}));
  if (call.choice("mode") == "linear") return update_slice(cache, update, start, axis);

  require_rank(update, "update", cache.rank(), cache.rank());
  require_shape(update, "update", with_size(cache.shape(), axis, update.shape()[axis]));
  const int64_t length = cache.shape()[axis];
  if (update.shape()[axis] > length) fail("{} does not fit into {} along axis {}", update.type(), cache.type(), axis);
  const Value places = start + convert(positions_along(update, axis), DType::I64);
  return overwrite(cache, floored_remainder(places, number_like(start, static_cast<double>(length))), update, axis);
}

Value build_reverse_sequence(OpCall& call) {
  const Value x = call[0];
  const size_t batch = call.axis(x, "batch_axis");
  const size_t time = call.axis(x, "time_axis");
  require_shape(call[1], "sequence_lens", {x.shape()[batch]});
  const Value length = along(x, batch, checked_index(call[1], x.shape()[time] + 1));
  const Value step = convert(positions_along(x, time), length.dtype());
  return gather(x, broadcast(where(step < length, length - 1 - step, step), x.shape()), time);
}

Results build_top_k(OpCall& call) {
  return top_k(call[0], call.axis(call[0]), integer_setting(call, "k"), call.flag("largest"));
}

}  // namespace

std::vector<Operator> index_rows() {
  const Attribute axis = {"axis", Integer, "0"};
  const Attribute reduction = one_of("reduction", R"("none")", {"none", "add", "mul", "max", "min", "mean"});
  return {
      row("Gather").imports_as("take").infers(infer_gather),
      row("GatherElements", "x, indices:index", {axis}, Same, build_gather_elements),
      row("GatherND", "x, indices:index", {{"batch_dims", Integer, "0"}}, Same, build_gather_nd),
      row("Scatter").imports_as("onnx.ScatterElements"),
      row("ScatterElements", "x, indices:index, updates", {axis, reduction}, Same, build_scatter_elements),
      row("ScatterND", "x, indices:index, updates", {reduction}, Same, build_scatter_nd),
      row("TensorScatter", "cache, update, write_indices?:index",
          {{"axis", Integer, "-2"}, one_of("mode", R"("linear")", {"linear", "circular"})}, Same, build_tensor_scatter)
          .moves_small_types(),
      row("ReverseSequence", "x, sequence_lens:index", {{"batch_axis", Integer, "1"}, {"time_axis", Integer, "0"}},
          Same, build_reverse_sequence),
      row("TopK", "x, k?:index",
          {{"k", Integer}, {"axis", Integer, "-1"}, {"largest", Flag, "1"}, {"sorted", Flag, "1"}}, AsBuilt,
          build_top_k)
          .gives_dtype_of(0),
  };
}

}  // namespace gradc::onnx
