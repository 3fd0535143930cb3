// The gradients of a step whose batches run in several processes: out of a session as the backward pass makes them,
// into one ordered sum, and back into the session for the update.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "mpi/ordered_sum.h"
#include "runtime/session.h"

namespace gradc::train {

class SharedGradients {
 public:
  // `batch` is the program of a call under Accumulation::Stream. The sum starts as the session's own, which a
  // checkpoint from the middle of a step has filled.
  SharedGradients(mpi::World& world, const CallProgram& batch, Session& session);
  SharedGradients(const SharedGradients&) = delete;
  SharedGradients& operator=(const SharedGradients&) = delete;

  void begin_round(std::span<const int> senders) { sum_.begin_round(senders); }
  const OutputStream& stream() const { return stream_; }  // For a sender's call.
  void end_round(size_t kept) { sum_.end_round(kept); }

  // Makes the sum so far the session's, until the next round, and starts a new one.
  void hand_over(Session& session);

 private:
  mpi::OrderedSum sum_;
  OutputStream stream_;
  NamedTensors hidden_state_;
};

}  // namespace gradc::train
