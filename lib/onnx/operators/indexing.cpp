// ONNX's operators that read or write at computed positions.
#include <array>

#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

void infer_gather(const Translation& t, ValueInfo& y) {
  const ValueInfo& x = t.input(0);
  if (x.rank > 0 && t.input(1).rank) y.rank = *x.rank + *t.input(1).rank - 1;
  if (x.rank >= 2 && t.integer("axis") == 0) y.width = x.width;
}

Value scatter_mean(Value base, Value index, Value updates, size_t axis) {
  const int64_t length = base.shape()[axis];
  const DType dtype = is_float(base.dtype()) ? compute_type(base.dtype()) : DType::I64;
  const Value count =
      1 + scatter_add(fill(base.graph(), dtype, index.shape(), Scalar::of_integer(1)), index, axis, length);
  const Value total = convert(base, dtype) + scatter_add(convert(updates, dtype), index, axis, length);
  if (is_float(dtype)) return total / count;
  return convert(where(total < 0, ~(~total / count), total / count), base.dtype());  // Rounds down.
}

// Each place looks through all the updates, since only a Reduce keeps its partial products within range.
Value scatter_product(Value base, Value index, Value updates, size_t axis) {
  const Value place = unsqueeze(convert(positions_along(base, axis), index.dtype()), axis + 1);
  const Value offered = where(equal(place, unsqueeze(index, axis)), unsqueeze(updates, axis), 1);
  return base * squeeze(reduce(Function::Mul, offered, {axis + 1}), {axis + 1});
}

// Of the largest or smallest at each place. All that tie for it share its gradient evenly, the base too.
std::vector<Value> shared_gradients(const GradientRequest& request, size_t axis) {
  const auto [base, updates, index] = std::array{request.inputs[0], request.inputs[1], request.inputs[2]};
  const Value base_wins = equal(base, request.output);
  const Value update_wins = equal(updates, gather(request.output, index, axis));
  const DType dtype = request.gradient.dtype();
  const Value winners =
      convert(base_wins, dtype) + scatter_add(convert(update_wins, dtype), index, axis, base.shape()[axis]);
  const Value share = request.gradient / maximum(winners, 1);
  return {where(base_wins, share, 0), where(update_wins, gather(share, index, axis), 0)};
}

// As `overwrite`, or with the updates combined with the base by `reduction`.
Value scatter_onto(Value base, Value index, Value updates, size_t axis, std::string_view reduction) {
  if (reduction == "none" || updates.size() == 0) return overwrite(base, index, updates, axis);
  if (base.dtype() == DType::Bool) {
    if (reduction == "mean") fail("bools have no mean");
    return to_bool(scatter_onto(convert(base, DType::I32), index, convert(updates, DType::I32), axis, reduction));
  }
  const Value each = broadcast(index, updates.shape());
  if (reduction == "add") return base + scatter_add(updates, each, axis, base.shape()[axis]);
  if (reduction == "mean") return scatter_mean(base, each, updates, axis);
  if (reduction == "mul") return scatter_product(base, index, updates, axis);

  const Function function = reduction == "max" ? Function::Max : Function::Min;
  const Value combined = apply(function, {base, scatter(function, updates, each, axis, base.shape()[axis])});
  return with_gradient(combined, {base, updates, each},
                       [axis](const GradientRequest& request) { return shared_gradients(request, axis); });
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
  require_rank(update, "update", cache.rank(), cache.rank());
  require_shape(update, "update", with_size(cache.shape(), axis, update.shape()[axis]));
  const int64_t length = cache.shape()[axis];
  const int64_t count = update.shape()[axis];
  if (axis == 0 || count > length) fail("{} does not fit into {} along axis {}", update.type(), cache.type(), axis);
  if (count == 0) return cache;

  Value start = fill(call.graph(), DType::I64, {}, {});
  if (call[2]) {
    require_shape(call[2], "write_indices", {cache.dim(0)});
    start = along(cache, 0, convert(call[2], DType::I64));
  }
  Value offset = convert(positions_along(cache, axis), DType::I64);
  if (call.choice("mode") == "circular") {
    const auto period = static_cast<double>(length);
    offset = apply(Function::Rem, {offset + period - apply(Function::Rem, {start, period}), period});
  } else {
    offset = offset - make_node(prim::CheckIndex{length - count + 1}, {start}, DType::I64, start.shape());
  }
  const Value is_written = (offset >= 0) & (offset < static_cast<double>(count));
  return where(is_written, gather(update, broadcast(where(is_written, offset, 0), cache.shape()), axis), cache);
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

// These decide the result's shape, so they are found while the graph is built.
std::vector<int64_t> nonzero_positions(OpCall& call, Value x) {
  const Tensor flags = call.environment().known(to_bool(x));
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < flags.size(); ++i) {
    if (flags.at(i).integer != 0) positions.push_back(i);
  }
  return positions;
}

Value build_compress(OpCall& call) {
  const Value x = call.has("axis") ? call[0] : reshape(call[0], {call[0].size()});
  const size_t axis = call.has("axis") ? call.axis(x) : 0;
  const std::vector<int64_t> kept = nonzero_positions(call, call[1]);
  if (!kept.empty() && kept.back() >= x.shape()[axis]) fail("the condition is longer than the axis");
  return pick(x, axis, kept);
}

Value build_nonzero(OpCall& call) {
  const Shape shape = call[0].rank() == 0 ? Shape{1} : call[0].shape();
  const std::vector<int64_t> strides = contiguous_strides(shape);
  const std::vector<int64_t> positions = nonzero_positions(call, call[0]);
  std::vector<int64_t> coordinates;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const int64_t position : positions) coordinates.push_back(position / strides[axis] % shape[axis]);
  }
  return constant(call.graph(),
                  Tensor::of_integers(DType::I64, {std::ssize(shape), std::ssize(positions)}, coordinates));
}

Results build_top_k(OpCall& call) {
  const size_t axis = call.axis(call[0]);
  const Value rows = around_axis(call[0], axis);
  const int64_t k = integer_setting(call, "k");
  if (k < 0 || k > rows.dim(1)) fail("k is {}, but the axis has {} elements", k, rows.dim(1));
  const Value keys = rows.dtype() == DType::Bool ? convert(rows, DType::I32) : widen(rows);
  const Value index = make_node(prim::Top{call.flag("largest")}, {keys}, DType::I64, with_size(rows.shape(), 1, k));
  const Shape shape = with_size(call[0].shape(), axis, k);
  return {reshape(gather(rows, index, 1), shape), reshape(index, shape)};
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
          {{"axis", Integer, "-2"}, one_of("mode", R"("linear")", {"linear", "circular"})}, Same, build_tensor_scatter),
      row("ReverseSequence", "x, sequence_lens:index", {{"batch_axis", Integer, "1"}, {"time_axis", Integer, "0"}},
          Same, build_reverse_sequence),
      row("Compress", "x, condition:other", {{"axis", Integer}}, Same, build_compress),
      row("NonZero", "x", {}, AsBuilt, build_nonzero).gives(DType::I64),
      row("TopK", "x, k?:index",
          {{"k", Integer}, {"axis", Integer, "-1"}, {"largest", Flag, "1"}, {"sorted", Flag, "1"}}, AsBuilt,
          build_top_k)
          .gives_dtype_of(0),
  };
}

}  // namespace gradc::onnx
