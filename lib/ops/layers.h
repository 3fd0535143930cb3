// The composites of a network's layers, with PyTorch's meaning and weight layout. Results are in the compute type, and
// an argument described as optional may be empty.
#pragma once

#include <string_view>

#include "graph/value.h"

namespace gradc {

class Environment;

// Whether `dropout` keeps each element of `shape`. It depends only on the seed, `name`, the position, and how many
// calls have drawn random numbers before.
Value dropout_mask(Environment& environment, std::string_view name, const Shape& shape, double p);
Value dropout(Value x, Value mask, double p);

// `numbers`, one for each channel, shaped to broadcast against x[batch, channels, ...]. `role` is for an error.
Value along_channels(Value x, std::string_view role, Value numbers);

// One number for each channel.
struct ChannelStatistics {
  Value mean;
  Value variance;
};
// Of x[batch, channels, ...], with no gradient. The variance is the biased one.
ChannelStatistics channel_statistics(Value x);
// `w` and `b` are optional, here and below. Without `fixed` it uses the batch's own statistics.
Value batch_norm(Value x, const ChannelStatistics* fixed, Value w, Value b, double eps);
Value group_norm(Value x, int64_t groups, Value w, Value b, double eps);

// Rotates pairs along the last axis, by angles whose cosines and sines broadcast against [..., depth / 2]. A pair is
// two neighbours when `interleaved`, and otherwise the same place in each half.
Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved);
// Bools of [indices..., classes]. An index out of range fails the call.
Value one_hot(Value indices, int64_t classes);

// The gates are stacked along the first axis: i, f, g, o for an LSTM, and r, z, n for a GRU. The biases are optional.
struct RecurrentWeights {
  Value input;   // [gates * hidden, features]
  Value hidden;  // [gates * hidden, hidden]
  Value input_bias{};
  Value hidden_bias{};
};

struct Sequence {
  Value x;  // [batch, steps, features], or [steps, batch, features] without `batch_first`.
  bool batch_first = true;
  bool reverse = false;
};

struct Recurrence {
  Value outputs;  // Each step's h, laid out as x is.
  Value h;        // The last state, [batch, hidden].
  Value c{};
};

// Unrolled. The first states, [batch, hidden], are optional.
Recurrence lstm(const Sequence& sequence, const RecurrentWeights& weights, Value h, Value c);
Recurrence gru(const Sequence& sequence, const RecurrentWeights& weights, Value h);

}  // namespace gradc
