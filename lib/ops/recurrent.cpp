// Recurrent layers, unrolled. The inputs of all steps go through one product, so a step has only the state's.
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/layers.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

constexpr int64_t kMostSteps = 1 << 14;  // Each adds about a hundred primitives, with its gradient.

class Unrolling {
 public:
  Unrolling(const Sequence& sequence, const RecurrentWeights& weights, int64_t gates)
      : sequence_(sequence), weights_(weights), time_axis_(sequence.batch_first ? 1 : 0) {
    require_rank(sequence.x, "x", 3, 3);
    require_rank(weights.hidden, "w_hh", 2, 2);
    width_ = weights.hidden.dim(1);
    require_shape(weights.hidden, "w_hh", {gates * width_, width_});
    require_shape(weights.input, "w_ih", {gates * width_, sequence.x.dim(2)});
    if (weights.input_bias) require_shape(weights.input_bias, "b_ih", {gates * width_});
    if (weights.hidden_bias) require_shape(weights.hidden_bias, "b_hh", {gates * width_});
    const int64_t steps = sequence.x.shape()[time_axis_];
    if (steps < 1 || steps > kMostSteps) fail("x has {} steps, but the op takes 1 to {}", steps, kMostSteps);
  }

  Value first_state(Value given, std::string_view role) const {
    const Shape shape = {sequence_.x.shape()[1 - time_axis_], width_};
    if (!given) return fill(sequence_.x.graph(), compute_type(sequence_.x.dtype()), shape, {});
    require_shape(given, role, shape);
    return widen(given);
  }

  Value gate(Value gates, int64_t index) const { return slice(gates, 1, index * width_, width_); }

  // Calls `step` with each step's x w_ih^T + bias, and joins the states that it returns.
  template <class Step>
  Value outputs(Value bias, Step step) const {
    const Value inputs = linear(sequence_.x, weights_.input, bias);
    const int64_t steps = inputs.shape()[time_axis_];
    std::vector<Value> states(steps);
    for (int64_t done = 0; done < steps; ++done) {
      const int64_t time = sequence_.reverse ? steps - 1 - done : done;
      states[time] = unsqueeze(step(squeeze(slice(inputs, time_axis_, time, 1), {time_axis_})), time_axis_);
    }
    return concat(states, time_axis_);
  }

 private:
  const Sequence& sequence_;
  const RecurrentWeights& weights_;
  size_t time_axis_;
  int64_t width_ = 0;
};

Sequence sequence_of(OpCall& call) { return {call[0], call.flag("batch_first"), call.flag("reverse")}; }

Results build_lstm(OpCall& call) {
  const Recurrence result = lstm(sequence_of(call), {call[1], call[2], call[3], call[4]}, call[5], call[6]);
  return {result.outputs, result.h, result.c};
}

Results build_gru(OpCall& call) {
  const Recurrence result = gru(sequence_of(call), {call[1], call[2], call[3], call[4]}, call[5]);
  return {result.outputs, result.h};
}

}  // namespace

Recurrence lstm(const Sequence& sequence, const RecurrentWeights& weights, Value h, Value c) {
  const Unrolling layer(sequence, weights, 4);
  h = layer.first_state(h, "h0");
  c = layer.first_state(c, "c0");
  Value bias = weights.input_bias;
  if (weights.hidden_bias) bias = bias ? bias + weights.hidden_bias : weights.hidden_bias;
  const Value outputs = layer.outputs(bias, [&](Value input) {
    const Value gates = input + linear(h, weights.hidden, {});
    c = sigmoid(layer.gate(gates, 1)) * c + sigmoid(layer.gate(gates, 0)) * tanh(layer.gate(gates, 2));
    return h = sigmoid(layer.gate(gates, 3)) * tanh(c);
  });
  return {outputs, h, c};
}

Recurrence gru(const Sequence& sequence, const RecurrentWeights& weights, Value h) {
  const Unrolling layer(sequence, weights, 3);
  h = layer.first_state(h, "h0");
  const Value outputs = layer.outputs(weights.input_bias, [&](Value input) {
    const Value recurrent = linear(h, weights.hidden, weights.hidden_bias);
    const Value reset = sigmoid(layer.gate(input, 0) + layer.gate(recurrent, 0));
    const Value kept = sigmoid(layer.gate(input, 1) + layer.gate(recurrent, 1));
    const Value candidate = tanh(layer.gate(input, 2) + reset * layer.gate(recurrent, 2));
    return h = candidate + kept * (h - candidate);
  });
  return {outputs, h};
}

std::vector<Op> recurrent_ops() {
  const std::vector<Attribute> order = {{"batch_first", AttributeType::Flag, "true"},
                                        {"reverse", AttributeType::Flag, "false"}};
  return {
      {"lstm", "x, w_ih, w_hh, b_ih?, b_hh?, h0?, c0?", order, Typing::Float,
       "One LSTM layer over x[batch, steps, features], with PyTorch's weights. Gives each step's h. Further results: "
       "the last h and c.",
       build_lstm},
      {"gru", "x, w_ih, w_hh, b_ih?, b_hh?, h0?", order, Typing::Float,
       "One GRU layer over x[batch, steps, features], with PyTorch's weights. Gives each step's h. Further result: the "
       "last h.",
       build_gru},
  };
}

}  // namespace gradc
