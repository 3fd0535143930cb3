// A series of calls on one device, which can be made again from the start: watched, or with something turned off.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/session.h"
#include "support/error.h"

namespace gradc::diagnose {

struct Trial {
  std::shared_ptr<const Model> model;
  std::shared_ptr<DevicePool> devices;
  SessionOptions session{};
  std::vector<Step> steps{};  // A switch of device in one only releases the recordings.
  bool replays = true;        // False sends every tensor and records anew for each call.

  std::shared_ptr<Device> kernel_device() const;  // Null for the reference, which has no kernels to doubt.
};

// The model's steps, or one plain call if it has none. `poison` and the like come from `defaults`.
std::vector<Step> steps_of(const Case& model, const Call& defaults = {});

struct Outcome {
  // The outputs, the gradients as "grad.NAME", and as "next.NAME" the tensors that the call changed.
  NamedTensors results{};
  std::optional<Error> error{};  // Never a system failure, which is thrown.
  bool committed = false;        // False after an error, or an update that was skipped.

  bool same_bits(const Outcome& other) const;
};

// Calls `visit(index)` for each tensor, on several threads if they are large.
void for_each_result(const NamedTensors& results, const std::function<void(size_t)>& visit);

class Runner {
 public:
  explicit Runner(const Trial& trial);  // The trial outlives the runner.

  Outcome next(const Observer& observer = {});
  // Passes over the calls before `call`. An earlier call starts the trial again, unless a replay is the same thing.
  Outcome run(size_t call, const Observer& observer = {});

  // Makes the first call the next again, and returns true, if it has changed nothing and no other has followed it.
  bool rewind();

  const Trial& trial() const { return trial_; }
  size_t next_call() const { return next_call_; }
  Session& session() { return session_; }

 private:
  const Trial& trial_;
  Session session_;
  size_t next_call_ = 0;
};

}  // namespace gradc::diagnose
