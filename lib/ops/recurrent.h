// Recurrent layers: the one RNN, GRU and LSTM, for the native ops and for ONNX's.
#pragma once

#include <functional>
#include <vector>

#include "graph/value.h"

namespace gradc {

enum class CellType : uint8_t { Rnn = 1, Gru = 3, Lstm = 4 };
constexpr int64_t gate_count(CellType type) { return static_cast<int64_t>(type); }

// It decides how the gates are stacked, and which of two formulas that differ only in rounding a GRU follows.
enum class Convention : uint8_t {
  PyTorch,  // Reset, update, candidate; and input, forget, candidate, output.
  Onnx,     // Update, reset, candidate; and input, output, forget, candidate.
};

using Activation = std::function<Value(Value)>;

struct Cell {
  CellType type;
  Convention convention;
  Value input_weights;   // [gates * hidden, features]
  Value hidden_weights;  // [gates * hidden, hidden]
  Value input_bias{};
  Value hidden_bias{};
  Value peepholes{};  // An LSTM's gates see its c through these. They are stacked as the gates are.
  Activation gate_activation = sigmoid;
  Activation candidate_activation = tanh;
  Activation output_activation = tanh;
  bool couples_gates = false;          // An LSTM's forget gate is 1 - its input gate.
  bool resets_before_product = false;  // A GRU's reset gate scales h, and not h's product with the weights.
};

struct Sequence {
  Value x;  // [steps, batch, features] or [batch, steps, features]
  size_t time_axis;
  bool reverse;
  Value lengths{};  // [batch, 1]. Past its length, a row's outputs are 0 and its states stay.
};

// `states` are h, and for an LSTM c, each [batch, hidden] or empty for zeros. The caller has checked all shapes. Gives
// each step's h, laid out as x is, and then the last states.
std::vector<Value> recur(const Cell& cell, const Sequence& sequence, std::vector<Value> states);

}  // namespace gradc
