// A loaded graph: its values, its recordings and its counters.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/call_program.h"
#include "runtime/devices.h"
#include "runtime/executable.h"
#include "runtime/variables.h"

namespace gradc {

// Past this many, the least recently used recording is freed.
constexpr size_t kMostRecordings = 32;

struct SessionOptions {
  std::string device{};  // As DevicePool::get takes it.
  uint64_t seed = 0;
  Dims dims{};
  Supplies supplied{};
  std::function<void(const std::string& line)> trace{};                       // Hears of each kernel and transfer.
  std::function<void(const std::string& name, const Tensor& value)> print{};  // For the print op.
  TableRules tables{};
};

// Errors start with the graph's file.
class Session {
 public:
  Session(std::shared_ptr<const Model> model, std::shared_ptr<DevicePool> devices, SessionOptions options);

  // A step that throws changes nothing.
  CallResult call(const Step& step, const Observer& observer = {});
  // The plan that the step's call would run. It needs no values, and applies nothing else in the step.
  Plan plan(const Step& step);

  const Model& model() const { return *model_; }
  Device& device() const { return *state_.device; }
  Variables& variables() { return state_.variables; }
  // The recording that the latest call replayed, or null if there is none.
  Executable* latest_recording() const;

 private:
  struct Recorded;

  struct State {
    std::shared_ptr<Device> device;
    Variables variables;
    std::vector<std::shared_ptr<Recorded>> recordings{};  // The most recently used last.
  };

  // A value that only the device had, kept while a step that overwrites it may still fail.
  struct Backup {
    std::shared_ptr<Residence> original;
    std::unique_ptr<Storage> copy;
  };

  void apply_changes(const Step& step);
  Plan compile_call(const Step& step, Wiring& wiring);
  std::shared_ptr<Recorded> find_recording(const Step& step);
  std::shared_ptr<Recorded> record(const Step& step);
  std::shared_ptr<Residence> residence_for(size_t variable, const Slot& slot);
  void collect_uploads(const Recorded& recorded, const Step& step, const State* before);
  CallResult run(const Step& step, const Observer& observer, const State* before);
  void trace(const Recorded& recorded, const Step& step) const;

  std::shared_ptr<const Model> model_;
  std::shared_ptr<DevicePool> devices_;
  SessionOptions options_;
  std::string file_;
  State state_;
  // For the call in progress. They keep their capacity, so that a replay allocates nothing.
  std::vector<Upload> uploads_;
  std::vector<Copy> copies_;
  std::vector<Backup> backups_;
};

}  // namespace gradc
