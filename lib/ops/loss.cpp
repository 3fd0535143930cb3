// Losses, each a mean over all of its terms.
#include <array>

#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

Value total_mean(Value x) { return reshape(mean(x, all_axes(x)), {}); }

Value prediction_error(OpCall& call) {
  const Value error = call[0] - call[1];
  if (error.size() > call[0].size() && error.size() > call[1].size()) {
    fail("y is {} and target is {}, which would broadcast each other to {}: reshape one to the other's shape",
         format_shape(call[0].shape()), format_shape(call[1].shape()), format_shape(error.shape()));
  }
  return error;
}

Value mean_squared_error(OpCall& call) { return total_mean(square(prediction_error(call))); }

Value huber_loss(OpCall& call) {
  const double delta = call.number("delta");
  if (!(delta > 0)) fail("attribute 'delta' must be positive, not {}", delta);
  const Value error = prediction_error(call);
  const Value inner = minimum(abs(error), delta);
  return total_mean(with_gradient(inner * (abs(error) - 0.5 * inner), {error}, [delta](const GradientRequest& request) {
    const Value at = request.inputs[0];
    return std::vector{request.gradient * clamp(at, number_like(at, -delta), number_like(at, delta))};
  }));
}

// Comparing positions, where a gather would do, keeps the whole loss and its gradient in one row kernel.
Value is_label(Value logits, Value label) {
  const Value position = positions_along(logits, logits.rank() - 1);
  return equal(position, convert(label, position.dtype()));
}

std::vector<Value> cross_entropy_gradient(const GradientRequest& request) {
  const std::vector<Value>& saved = request.inputs;
  const auto [logits, label, is_counted, peak, total] = std::array{saved[0], saved[1], saved[2], saved[3], saved[4]};
  const Value weight = where(is_counted, request.gradient, 0);
  return {exp(logits - peak) * (weight / total) - where(is_label(logits, label), weight, 0)};
}

Value cross_entropy(OpCall& call) {
  const Value logits = call[0];
  require_rank(logits, "logits", 1);
  require_shape(call[1], "labels", part_of(logits.shape(), 0, logits.rank() - 1));
  const Axes classes = {logits.rank() - 1};
  const Scalar ignored = Scalar::of_integer(call.integer("ignore_index"));
  const Value labels =
      unsqueeze(fits_exactly(ignored, DType::I32) ? widen(call[1]) : convert(call[1], DType::I64), classes[0]);

  const Value is_counted = not_equal(labels, fill(call.graph(), labels.dtype(), {}, ignored));
  const Value count = sum(convert(is_counted, compute_type(logits.dtype())), all_axes(labels));
  const Value label =
      make_node(prim::CheckIndex{logits.dim(-1)}, {where(is_counted, labels, 0)}, labels.dtype(), labels.shape());

  const Value peak = stop_gradient(reduce(Function::Max, logits, classes));
  const Value shifted = logits - peak;
  const Value total = sum(exp(shifted), classes);
  const Value terms = where(is_counted, log(total) - sum(where(is_label(logits, label), shifted, 0), classes), 0);
  const Value losses = with_gradient(terms, {logits, label, is_counted, peak, total}, cross_entropy_gradient);
  return reshape(sum(losses, all_axes(losses)) / count, {});
}

Value bce_with_logits(OpCall& call) {
  const Value z = call[0];
  const Value target = call[1];
  if (target.rank() > 0) require_shape(target, "target", z.shape());
  const Value terms = (1 - target) * z - (minimum(z, 0) - log1p(exp(-abs(z))));
  return total_mean(with_gradient(terms, {z, target}, [](const GradientRequest& request) -> std::vector<Value> {
    const Value logits = request.inputs[0];
    return {request.gradient * (sigmoid(logits) - request.inputs[1]), -(request.gradient * logits)};
  }));
}

}  // namespace

std::vector<Op> loss_ops() {
  using enum Typing;
  return {
      {"mse",
       "y, target",
       {},
       Float,
       "The mean of (y - target)^2. At most one of the two may broadcast.",
       mean_squared_error},
      {"huber",
       "y, target",
       {{"delta", AttributeType::Number, "1"}},
       Float,
       "The mean of a loss that is (y - target)^2 / 2 up to an error of delta, and goes on in a straight line.",
       huber_loss},
      {"cross_entropy",
       "logits, labels:index",
       {{"ignore_index", AttributeType::Integer, "-100"}},
       Float,
       "The mean of -log_softmax(logits[..., classes]) at labels[...]. A label out of range fails the call.",
       cross_entropy},
      {"bce_with_logits", "z, target", {}, Float, "The mean binary cross-entropy of sigmoid(z).", bce_with_logits},
  };
}

}  // namespace gradc
