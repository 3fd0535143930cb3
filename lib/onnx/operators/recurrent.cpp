// RNN, GRU and LSTM, unrolled. They differ from the native ones in the order of their gates, and in having
// directions, lengths, peepholes and a choice of activations.
#include <algorithm>
#include <functional>

#include "onnx/operators/support.h"
#include "support/text.h"

namespace gradc::onnx {
namespace {

constexpr int64_t kMostSteps = 10'000;  // Each adds some dozens of nodes.

using States = std::vector<Value>;  // h, and for an LSTM c, each [batch, hidden].

using Activation = std::function<Value(Value)>;

struct Curve {
  std::string_view name;
  Value (*apply)(Value x, double alpha, double beta);
  std::optional<double> alpha{};  // The defaults of those that it takes.
  std::optional<double> beta{};
};

constexpr Curve kCurves[] = {
    {"Sigmoid", [](Value x, double, double) { return sigmoid(x); }},
    {"Tanh", [](Value x, double, double) { return tanh(x); }},
    {"Relu", [](Value x, double, double) { return relu(x); }},
    {"Softsign", [](Value x, double, double) { return x / (1 + abs(x)); }},
    {"Softplus", [](Value x, double, double) { return softplus(x); }},
    {"Elu", [](Value x, double alpha, double) { return elu(x, alpha); }, 1},
    {"LeakyRelu", [](Value x, double alpha, double) { return where(x > 0, x, alpha * x); }, 0.01},
    {"ThresholdedRelu", [](Value x, double alpha, double) { return where(x > alpha, x, 0); }, 1},
    {"Affine", [](Value x, double alpha, double beta) { return alpha * x + beta; }, 1, 0},
    {"ScaledTanh", [](Value x, double alpha, double beta) { return alpha * tanh(beta * x); }, 1, 1},
    {"HardSigmoid", hard_sigmoid, 0.2, 0.5},
};

// One direction's weights and activations.
struct Cell {
  OpCall& call;
  int64_t hidden;
  Value weights{};  // [gates * hidden, hidden]
  Value bias{};
  Value peepholes{};
  std::vector<Activation> activations{};

  // Consecutive gates along the last axis.
  Value gate(Value x, int64_t first, int64_t count = 1) const {
    return slice(x, x.rank() - 1, first * hidden, count * hidden);
  }
  Value recur(Value h, int64_t first, int64_t count) const {
    return linear(h, slice(weights, 0, first * hidden, count * hidden), bias ? gate(bias, first, count) : Value());
  }
  Value squash(size_t which, Value x) const {
    if (call.has("clip")) x = clamp(x, number_like(x, -call.number("clip")), number_like(x, call.number("clip")));
    return activations[which](x);
  }
};

States rnn_step(const Cell& cell, Value input, const States& last) {
  return {cell.squash(0, input + cell.recur(last[0], 0, 1))};
}

States gru_step(const Cell& cell, Value input, const States& last) {
  const Value h = last[0];
  const Value gates = cell.squash(0, cell.gate(input, 0, 2) + cell.recur(h, 0, 2));
  const Value update = cell.gate(gates, 0);
  const Value reset = cell.gate(gates, 1);
  const Value recalled =
      cell.call.flag("linear_before_reset") ? reset * cell.recur(h, 2, 1) : cell.recur(reset * h, 2, 1);
  return {(1 - update) * cell.squash(1, cell.gate(input, 2) + recalled) + update * h};
}

States lstm_step(const Cell& cell, Value input, const States& last) {
  enum Gate : uint8_t { kInput, kOutput, kForget, kCandidate };
  const Value gates = input + cell.recur(last[0], 0, 4);
  const auto open = [&](Gate which, Value c) {
    const Value own = cell.gate(gates, which);
    return cell.squash(0, cell.peepholes ? own + cell.gate(cell.peepholes, which) * c : own);
  };
  const Value admitted = open(kInput, last[1]);
  const Value kept = cell.call.flag("input_forget") ? 1 - admitted : open(kForget, last[1]);
  const Value c = kept * last[1] + admitted * cell.squash(1, cell.gate(gates, kCandidate));
  return {open(kOutput, c) * cell.activations[2](c), c};
}

struct Kind {
  int64_t gates;
  size_t states;
  std::vector<std::string> activations;
  States (*step)(const Cell&, Value, const States&);
};

Value entry(Value x, int64_t index) { return x ? squeeze(slice(x, 0, index, 1), {0}) : x; }

// Those of every direction in turn. Each takes the next alpha and the next beta, if it has a use for them.
std::vector<Activation> read_activations(OpCall& call, const Kind& kind, int64_t directions) {
  std::vector<std::string> names;
  for (int64_t i = 0; i < directions; ++i) names.insert(names.end(), kind.activations.begin(), kind.activations.end());
  if (call.has("activations")) {
    const Json given = call.attribute("activations");
    if (given.as_array().size() < names.size()) fail("each direction needs {} activations", kind.activations.size());
    for (size_t i = 0; i < names.size(); ++i) names[i] = given.as_array()[i].as_string();
  }
  const auto taker = [&](std::string_view name) {
    return [values = real_settings(call, name), next = size_t{0}](std::optional<double> fallback) mutable {
      return fallback && next < values.size() ? values[next++] : fallback.value_or(0);
    };
  };
  auto alpha = taker("activation_alpha");
  auto beta = taker("activation_beta");
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    const auto* curve = std::ranges::find(kCurves, name, &Curve::name);
    if (curve == std::end(kCurves)) fail("the activation {} is not supported", in_quotes(name));
    activations.emplace_back(
        [curve, a = alpha(curve->alpha), b = beta(curve->beta)](Value x) { return curve->apply(x, a, b); });
  }
  return activations;
}

// Every step's h as [steps, batch, hidden], then the last states.
std::vector<Value> run_direction(OpCall& call, const Kind& kind, Value x, int64_t direction, bool backward) {
  const int64_t steps = x.dim(0);
  Cell cell{call, call[2].dim(2), entry(call[2], direction)};
  cell.peepholes = entry(call[7], direction);
  cell.activations = read_activations(call, kind, direction + 1);
  cell.activations.erase(cell.activations.begin(), cell.activations.end() - std::ssize(kind.activations));
  const Value lengths = call[4] ? reshape(checked_index(call[4], steps + 1), {x.dim(1), 1}) : Value();
  // Padding may hold anything, and a NaN there would reach the weights' gradients though no result reads it.
  if (lengths) x = convert(where(convert(positions_along(x, 0), lengths.dtype()) < lengths, x, 0), x.dtype());
  const Value biases = entry(call[3], direction);
  if (biases) cell.bias = cell.gate(biases, kind.gates, kind.gates);
  const Value inputs = linear(x, entry(call[1], direction), biases ? cell.gate(biases, 0, kind.gates) : Value());

  States states;
  for (size_t i = 0; i < kind.states; ++i) {
    const Value first = call[5 + i] && call.flag("layout") ? move_axis(call[5 + i], 1, 0) : call[5 + i];
    if (first) require_shape(first, "the initial state", {call[1].dim(0), x.dim(1), cell.hidden});
    states.push_back(
        widen(first ? entry(first, direction) : fill(call.graph(), x.dtype(), {x.dim(1), cell.hidden}, {})));
  }
  std::vector<Value> outputs(steps);
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t step = backward ? steps - 1 - done : done;
    const States next = kind.step(cell, entry(inputs, step), states);
    const Value is_live = lengths ? lengths > static_cast<double>(step) : Value();
    for (size_t i = 0; i < states.size(); ++i) states[i] = is_live ? where(is_live, next[i], states[i]) : next[i];
    outputs[step] = unsqueeze(is_live ? where(is_live, next[0], 0) : next[0], 0);
  }
  if (lengths) std::ranges::for_each(states, [&](Value& state) { state = where(lengths > 0, state, 0); });
  states.insert(states.begin(), concat(outputs, 0));
  return states;
}

Results unroll(OpCall& call, const Kind& kind) {
  require_rank(call[0], "x", 3, 3);
  require_rank(call[2], "r", 3, 3);
  const bool batch_first = call.flag("layout");
  const Value x = batch_first ? move_axis(call[0], 1, 0) : call[0];
  if (x.dim(0) < 1 || x.dim(0) > kMostSteps) fail("it unrolls 1 to {} steps, not {}", kMostSteps, x.dim(0));
  const std::string direction = call.choice("direction");
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const int64_t hidden = call[2].dim(2);
  if (call.has("hidden_size") && call.integer("hidden_size") != hidden) fail("hidden_size does not match r");
  require_shape(call[1], "w", {directions, kind.gates * hidden, x.dim(2)});
  require_shape(call[2], "r", {directions, kind.gates * hidden, hidden});
  if (call[3]) require_shape(call[3], "b", {directions, 2 * kind.gates * hidden});
  if (call[7]) require_shape(call[7], "p", {directions, 3 * hidden});

  Results results(kind.states + 1);
  for (int64_t index = 0; index < directions; ++index) {
    const std::vector<Value> own = run_direction(call, kind, x, index, index == 1 || direction == "reverse");
    for (size_t i = 0; i < own.size(); ++i) {
      const size_t axis = own[i].rank() - 2;
      results[i] = index == 0 ? unsqueeze(own[i], axis) : concat({results[i], unsqueeze(own[i], axis)}, axis);
    }
  }
  for (Value& result : results) result = batch_first ? move_axis(result, result.rank() - 2, 0) : result;
  return results;
}

std::vector<Attribute> recurrent_attributes(std::vector<Attribute> own = {}) {
  Attribute activations = {"activations", Any};
  for (const Curve& curve : kCurves) activations.choices.push_back(curve.name);
  own.insert(own.end(), {{"hidden_size", Integer},
                         one_of("direction", R"("forward")", {"forward", "reverse", "bidirectional"}),
                         {"layout", Flag, "0"},
                         activations,
                         {"activation_alpha", Numbers},
                         {"activation_beta", Numbers},
                         {"clip", Number}});
  return own;
}

}  // namespace

std::vector<Op> recurrent_rows() {
  constexpr std::string_view kSignature = "x, w, r, b?, sequence_lens?:index, initial_h?";
  return {
      row("RNN", kSignature, recurrent_attributes(), Float,
          [](OpCall& call) {
            return unroll(call, {1, 1, {"Tanh"}, rnn_step});
          }),
      row("GRU", kSignature, recurrent_attributes({{"linear_before_reset", Flag, "0"}}), Float,
          [](OpCall& call) {
            return unroll(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step});
          }),
      row("LSTM", "x, w, r, b?, sequence_lens?:index, initial_h?, initial_c?, p?",
          recurrent_attributes({{"input_forget", Flag, "0"}}), Float,
          [](OpCall& call) {
            return unroll(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step});
          }),
  };
}

}  // namespace gradc::onnx
