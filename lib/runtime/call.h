// What is asked of a session, and what comes back.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "model/model.h"
#include "optim/update.h"
#include "runtime/intermediate.h"
#include "runtime/output_stream.h"

namespace gradc {

// Each input that takes a new value after the call, and the name of that value.
using Feeds = std::map<std::string, std::string>;

// Which part of advancing state a call does. runtime/state_terms.h defines them.
enum class StatePart : uint8_t {
  Whole,
  Terms,  // It gives them after its intermediates, and leaves state as it is.
  Fold,   // It advances state from the terms in hidden state, and computes nothing else.
};

// What a call computes, and how. With the dimensions and the kind of update, it is the key of a recording.
struct Call {
  std::optional<std::vector<std::string>> outputs{};  // Replaces the graph's list.
  std::vector<std::string> dumps{};                   // Further outputs, or "all".
  bool grad = false;
  std::optional<bool> training{};  // By default, whether the step has an update.
  bool eager = false;
  compiler::CompileOptions options{};
  bool advances_state = true;         // False leaves state as it is, as an evaluation should.
  std::optional<std::string> loss{};  // Replaces the graph's.
  Feeds feed{};
  std::vector<Intermediate> intermediates{};  // Further results.
  // If there are any, the sum of these times their slopes is differentiated in place of the loss.
  std::vector<Intermediate> objective{};
  StatePart state_part = StatePart::Whole;
  bool operator==(const Call&) const = default;
};

using NamedSpecs = std::vector<std::pair<std::string, TensorSpec>>;

// Applied in this order, and all or nothing. An empty path is none.
struct Step {
  std::optional<std::string> device{};
  std::filesystem::path resume{};
  NamedSpecs set{};
  NamedSpecs rebind{};
  bool release = false;
  Call call{};
  std::optional<optim::Update> update{};
  std::vector<Tensor> slopes{};  // One for each of call.objective.
  bool download = true;          // False leaves the results on the device.
  std::filesystem::path out{};
  std::filesystem::path save{};
  std::filesystem::path checkpoint{};
  const OutputStream* stream = nullptr;  // For the gradients of Accumulation::Stream.

  bool saves_state() const { return !save.empty() || !checkpoint.empty(); }
  bool writes_files() const { return saves_state() || !out.empty(); }
};

// Where the files of steps go.
enum class Writing : uint8_t {
  ToScratch,  // To a folder that goes with the session, and in which later steps find them. For steps that are
              // replayed.
  InPlace,
  Overwriting,  // In place, even over another run's checkpoint.
};

struct Stats {
  int64_t launches = 0;
  int64_t kernels = 0;
  int64_t recorded = 0;
  int64_t recordings = 0;
  int64_t uploads = 0;
  int64_t upload_bytes = 0;
  int64_t downloads = 0;
  int64_t download_bytes = 0;
  int64_t arena_bytes = 0;
  int64_t unplanned_bytes = 0;

  std::vector<std::pair<std::string_view, int64_t>> named() const;
};

struct CallResult {
  std::string device;
  NamedTensors outputs;
  NamedTensors gradients;
  Stats stats;
  // The update found a loss or gradient that is not finite, and skipped. No param or state changed, and there are no
  // results.
  bool skipped = false;
  std::vector<Tensor> intermediates{};

  // The outputs, then the gradients as "grad.NAME".
  NamedTensors tensors() const;
};

// What a program's slots and outputs are to the session.
struct Signature {
  struct Streamed {
    std::string name;  // Of the param.
    size_t output;
  };

  std::vector<size_t> variables;  // The session's number for each slot.
  std::vector<size_t> settings;   // The variables that hold the update's settings.
  std::vector<size_t> unread;     // The inputs that the call feeds and does not read, which need no value yet.
  // The program's outputs are the outputs, the gradients, the call's intermediates and the prints, and then an
  // update's streamed gradients and its check, if it may be skipped.
  std::vector<std::string> outputs;
  std::vector<std::string> gradients;
  size_t intermediates = 0;
  std::vector<std::string> prints;
  std::vector<Streamed> streamed;
  // Variables whose values decided a shape. The program holds only while they are unchanged.
  std::vector<std::pair<size_t, Tensor>> assumptions;
  bool draws_random = false;
};

struct CallProgram {
  Program program;
  Signature signature;
};

// The call's outputs and dumps, each once.
std::vector<std::string> requested_outputs(const Model& model, const Call& call);

// A step's keys on top of `defaults`. `expect`, `rtol` and `atol` are allowed, and left to the caller.
Step parse_step(const Json& json, const std::filesystem::path& folder, const Call& defaults);

MatmulPrecision parse_matmul_precision(const std::string& name);

}  // namespace gradc
