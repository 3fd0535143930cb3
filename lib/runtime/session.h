// A loaded graph: its values, its recordings and its counters.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "model/realize.h"
#include "runtime/call.h"
#include "runtime/device_pool.h"
#include "runtime/inspector.h"

namespace gradc {

// Past this many, the least recently used recording is freed.
constexpr size_t kMostRecordings = 32;

struct SessionOptions {
  std::string device{};  // As DevicePool::get takes it.
  uint64_t seed = 0;
  Dims dims{};
  NamedSpecs supplied{};
  std::function<void(const std::string& line)> trace{};                       // Hears of each kernel and transfer.
  std::function<void(const std::string& name, const Tensor& value)> print{};  // For the print op.
  TableRules tables{};
  Writing writing = Writing::ToScratch;
};

class Session {
 public:
  struct Snapshot;
  using Append = std::function<void(const Tensor& piece)>;

  // The errors of this, `call` and `plan` start with the graph's file.
  Session(std::shared_ptr<const Model> model, std::shared_ptr<DevicePool> devices, SessionOptions options);
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  const Model& model() const;
  const Device& device() const;
  const Dims& dims() const;

  // A step that throws changes nothing.
  CallResult call(const Step& step, const Observer& observer = {});
  // Records the step's call and sends its tensors, so that the call only has to run. Nothing else in it is applied.
  Stats prepare(const Step& step);
  // What the step's call would run, after and before it is compiled. They apply nothing else in the step.
  Plan plan(const Step& step);
  CallProgram program(const Step& step);
  // The step with its files where this session finds them, and the params, state and fed inputs of `resume` in `set`.
  Step with_resumed_values(const Step& step);
  // The recording that the latest call replayed, or null if there is none.
  Inspector* inspect() const;

  // Tensors given together, which must agree with each other on the dimensions that they bind.
  void bind(const NamedSpecs& tensors);
  void bind(const std::string& dimension, int64_t size);
  // Puts a tensor on the device in the pieces that `produce` appends, so that the host never holds all of it.
  void bind_in_pieces(const std::string& name, const std::function<void(const Append&)>& produce);
  // Makes now the random and one-number tensors that the first call would make.
  void generate_tensors();
  // Brings every value back, so that the next recording sends it anew.
  void move_to_host();

  // The current value of one of the model's tensors, or of a slot: from the device, or its source, if need be.
  Tensor read(const std::string& name);
  Tensor read(const CallProgram& built, size_t slot);
  // Nothing if the value has yet to be made, or only the device has it.
  std::optional<Tensor> host_value(const std::string& name) const;
  // Where the table that a tensor was read from has NaN or infinity, or null. Any name may be given.
  const NonFiniteValue* non_finite_in_table(const std::string& name) const;
  // As the model has it, but with the axes that a tensor of any shape has taken on.
  const TensorDecl& declaration(const std::string& name) const;

  // What lasts between calls beside the model's tensors: an optimizer's moments and counts, and the random counter.
  NamedTensors read_hidden_state();
  void bind_hidden_state(const NamedTensors& state);
  // How many calls have drawn random numbers, which decides what the next one draws.
  int64_t random_counter();
  void set_random_counter(int64_t calls);

  // A snapshot copies no tensor. So it undoes what was bound since, but not what a call has written on the device.
  std::shared_ptr<const Snapshot> snapshot() const;
  void restore(const Snapshot& snapshot);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace gradc
