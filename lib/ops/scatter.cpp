// Writing into a tensor at computed positions.
#include <array>

#include "ops/composites.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

Value scatter_mean(Value base, Value index, Value updates, size_t axis) {
  const int64_t length = base.shape()[axis];
  const DType dtype = is_float(base.dtype()) ? compute_type(base.dtype()) : DType::I64;
  const Value count =
      1 + scatter_add(fill(base.graph(), dtype, index.shape(), Scalar::of_integer(1)), index, axis, length);
  const Value total = convert(base, dtype) + scatter_add(convert(updates, dtype), index, axis, length);
  if (is_float(dtype)) return total / count;
  return convert(where(total < 0, ~(~total / count), total / count), base.dtype());  // Rounds down.
}

// The product of the updates that point at each place.
Value scatter_product(Value updates, Value index, size_t axis, int64_t length) {
  const auto rule = [axis, length](const GradientRequest& request) -> std::vector<Value> {
    const Value factors = widen(request.inputs[0]);
    const Value places = request.inputs[1];
    const auto sum_of_others = [&](Value x) { return gather(scatter_add(x, places, axis, length), places, axis) - x; };
    const Value is_zero = equal(factors, 0);
    const Value nonzero = where(is_zero, 1, factors);
    const Value rest =
        gather(request.gradient * scatter_product(nonzero, places, axis, length), places, axis) / nonzero;
    const Value other_zeros = sum_of_others(convert(is_zero, DType::I32));
    // With one other zero, the factor is that element and not the number 0, so that it keeps its own slope.
    const Value zero = request.differentiable
                           ? where(equal(other_zeros, 1), sum_of_others(where(is_zero, factors, 0)), 0)
                           : number_like(factors, 0);
    return {rest * where(equal(other_zeros, 0), 1, zero)};
  };
  return with_gradient(scatter(Function::Mul, updates, index, axis, length), {updates, index}, rule);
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

// For each place along an axis, the last position in `index` that points at it, or a negative number.
Value last_writers(Value index, size_t axis, int64_t length) {
  return scatter(Function::Max, broadcast(positions_along(index, axis), index.shape()), index, axis, length);
}

}  // namespace

Value overwrite(Value base, Value index, Value updates, size_t axis) {
  if (updates.size() == 0) return base;
  if (updates.shape()[axis] == 1) {
    const Value place = positions_along(base, axis);
    return where(equal(place, convert(index, place.dtype())), updates, base);
  }
  const Value writers = last_writers(index, axis, base.shape()[axis]);
  const Value written = where(writers >= 0, gather(updates, broadcast(maximum(writers, 0), base.shape()), axis), base);
  // The derived gradient would scatter every element of the base.
  return with_gradient(written, {base, updates, index, writers}, [axis](const GradientRequest& request) {
    const auto [places, last] = std::array{request.inputs[2], request.inputs[3]};
    const Value is_last = equal(gather(last, places, axis), positions_along(places, axis));
    const Value taken = gather(request.gradient, broadcast(places, request.inputs[1].shape()), axis);
    return std::vector{where(last >= 0, 0, request.gradient), where(is_last, taken, 0)};
  });
}

Value scatter_onto(Value base, Value index, Value updates, size_t axis, std::string_view reduction) {
  if (reduction == "none" || updates.size() == 0) return overwrite(base, index, updates, axis);
  if (base.dtype() == DType::Bool) {
    if (reduction == "mean") fail("bools have no mean");
    return to_bool(scatter_onto(convert(base, DType::I32), index, convert(updates, DType::I32), axis, reduction));
  }
  const Value each = broadcast(index, updates.shape());
  if (reduction == "add") return base + scatter_add(updates, each, axis, base.shape()[axis]);
  if (reduction == "mean") return scatter_mean(base, each, updates, axis);
  if (reduction == "mul") return base * scatter_product(updates, each, axis, base.shape()[axis]);

  const Function function = reduction == "max" ? Function::Max : Function::Min;
  const Value combined = apply(function, {base, scatter(function, updates, each, axis, base.shape()[axis])});
  return with_gradient(combined, {base, updates, each},
                       [axis](const GradientRequest& request) { return shared_gradients(request, axis); });
}

Value update_slice(Value x, Value update, Value start, size_t axis) {
  require_rank(update, "update", x.rank(), x.rank());
  require_shape(update, "update", with_size(x.shape(), axis, update.shape()[axis]));
  const int64_t room = x.shape()[axis] - update.shape()[axis];
  if (room < 0) fail("{} does not fit into {} along axis {}", update.type(), x.type(), axis);
  const std::string failure = fmt::format("an update of {} does not fit into an axis of {} from that start",
                                          update.shape()[axis], x.shape()[axis]);
  start = convert(start, DType::I64);
  const Value first = make_node(prim::CheckIndex{room + 1, failure}, {start}, DType::I64, start.shape());
  if (start.size() == 1 && update.size() > 0) return with_slice(x, update, reshape(first, {}), axis);
  return overwrite(x, first + convert(positions_along(update, axis), DType::I64), update, axis);
}

}  // namespace gradc
