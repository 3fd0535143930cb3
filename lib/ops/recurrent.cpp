#include "ops/recurrent.h"

#include <array>

#include "graph/loops.h"
#include "ops/composites.h"
#include "ops/families.h"
#include "ops/op_call.h"
#include "support/error.h"

namespace gradc {
namespace {

using States = std::vector<Value>;

// `count` gates from the `first` on, where they are stacked along the last axis.
Value gates_of(const Cell& cell, Value x, int64_t first, int64_t count = 1) {
  const int64_t hidden = cell.hidden_weights.dim(1);
  return slice(x, x.rank() - 1, first * hidden, count * hidden);
}

// The state's term in those gates.
Value recurrent_term(const Cell& cell, Value h, int64_t first, int64_t count) {
  const int64_t hidden = cell.hidden_weights.dim(1);
  return linear(h, slice(cell.hidden_weights, 0, first * hidden, count * hidden),
                cell.hidden_bias ? gates_of(cell, cell.hidden_bias, first, count) : Value());
}

Value gru_step(const Cell& cell, Value input, Value h) {
  const bool is_onnx = cell.convention == Convention::Onnx;
  const bool has_own_product = is_onnx || cell.resets_before_product;  // For the candidate.
  const Value recurrent = recurrent_term(cell, h, 0, has_own_product ? 2 : 3);
  const auto gate = [&](int64_t index) {
    return cell.gate_activation(gates_of(cell, input, index) + gates_of(cell, recurrent, index));
  };
  const Value reset = gate(is_onnx ? 1 : 0);
  const Value update = gate(is_onnx ? 0 : 1);
  const Value term = has_own_product ? recurrent_term(cell, cell.resets_before_product ? reset * h : h, 2, 1)
                                     : gates_of(cell, recurrent, 2);
  const Value candidate =
      cell.candidate_activation(gates_of(cell, input, 2) + (cell.resets_before_product ? term : reset * term));
  return is_onnx ? (1 - update) * candidate + update * h : candidate + update * (h - candidate);
}

States lstm_step(const Cell& cell, Value input, Value h, Value c) {
  const auto [i, f, g, o] = cell.convention == Convention::Onnx ? std::array{0, 2, 3, 1} : std::array{0, 1, 2, 3};
  const Value gates = input + recurrent_term(cell, h, 0, 4);
  const auto gate = [&](int64_t index) {
    const Value own = gates_of(cell, gates, index);
    return cell.gate_activation(cell.peepholes ? own + gates_of(cell, cell.peepholes, index) * c : own);
  };
  const Value input_gate = gate(i);
  const Value forget_gate = cell.couples_gates ? 1 - input_gate : gate(f);
  c = forget_gate * c + input_gate * cell.candidate_activation(gates_of(cell, gates, g));
  return {gate(o) * cell.output_activation(c), c};
}

States next_states(const Cell& cell, Value input, const States& last) {
  switch (cell.type) {
    case CellType::Rnn: return {cell.candidate_activation(input + recurrent_term(cell, last[0], 0, 1))};
    case CellType::Gru: return {gru_step(cell, input, last[0])};
    case CellType::Lstm: break;
  }
  return lstm_step(cell, input, last[0], last[1]);
}

Results build_recurrent(OpCall& call, CellType type) {
  const Sequence sequence{call[0], call.flag("batch_first") ? 1U : 0U, call.flag("reverse")};
  require_rank(call[0], "x", 3, 3);
  require_rank(call[2], "w_hh", 2, 2);
  const int64_t hidden = call[2].dim(1);
  const int64_t stacked = gate_count(type) * hidden;
  require_shape(call[2], "w_hh", {stacked, hidden});
  require_shape(call[1], "w_ih", {stacked, call[0].dim(2)});
  if (call[3]) require_shape(call[3], "b_ih", {stacked});
  if (call[4]) require_shape(call[4], "b_hh", {stacked});
  const int64_t steps = call[0].shape()[sequence.time_axis];
  if (steps < 1) fail("x has no steps");
  const Shape state = {call[0].shape()[1 - sequence.time_axis], hidden};
  if (call[5]) require_shape(call[5], "h0", state);
  if (call[6]) require_shape(call[6], "c0", state);

  Cell cell{type, Convention::PyTorch, call[1], call[2], call[3], call[4]};
  if (type == CellType::Gru) return recur(cell, sequence, {call[5]});
  // Nothing stands between an LSTM's two biases, so they are added once and not at each step.
  if (call[4]) cell.input_bias = call[3] ? call[3] + call[4] : call[4];
  cell.hidden_bias = {};
  return recur(cell, sequence, {call[5], call[6]});
}

}  // namespace

std::vector<Value> recur(const Cell& cell, const Sequence& sequence, std::vector<Value> states) {
  const auto [x, time_axis, reverse, lengths] = sequence;
  const Shape shape = {x.shape()[1 - time_axis], cell.hidden_weights.dim(1)};
  for (Value& state : states) state = state ? widen(state) : fill(x.graph(), compute_type(x.dtype()), shape, {});
  // The inputs of all steps go through one product, so a step has only the state's.
  const Value inputs = linear(move_axis(x, time_axis, 0), cell.input_weights, cell.input_bias);
  const int64_t steps = x.shape()[time_axis];
  LoopBuilder loop(x.graph(), {steps});
  for (Value& state : states) state = loop.carry(state);
  const States next = next_states(cell, loop.element(inputs, reverse), states);
  const Value is_live =
      lengths
          ? lengths > loop.element(convert(iota(x.graph(), DType::I32, steps), compute_type(lengths.dtype())), reverse)
          : Value();
  for (size_t i = 0; i < states.size(); ++i)
    loop.set_next(states[i], is_live ? where(is_live, next[i], states[i]) : next[i]);
  const Value output = is_live ? where(is_live, next[0], 0) : next[0];
  loop.finish();
  for (Value& state : states) state = loop.last(state);
  states.insert(states.begin(), move_axis(loop.stack(output, reverse), 0, time_axis));
  return states;
}

std::vector<Op> recurrent_ops() {
  const std::vector<Attribute> order = {{"batch_first", AttributeType::Flag, "true"},
                                        {"reverse", AttributeType::Flag, "false"}};
  return {
      {"lstm", "x, w_ih, w_hh, b_ih?, b_hh?, h0?, c0?", order, Typing::Float,
       "One LSTM layer over x[batch, steps, features], with PyTorch's weights. Gives each step's h. Further results: "
       "the last h and c.",
       [](OpCall& call) { return build_recurrent(call, CellType::Lstm); }},
      {"gru", "x, w_ih, w_hh, b_ih?, b_hh?, h0?", order, Typing::Float,
       "One GRU layer over x[batch, steps, features], with PyTorch's weights. Gives each step's h. Further result: the "
       "last h.",
       [](OpCall& call) { return build_recurrent(call, CellType::Gru); }},
  };
}

}  // namespace gradc
