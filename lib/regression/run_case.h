// Runs the steps of one regression case on one device.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "regression/cases.h"
#include "regression/expect.h"
#include "runtime/session.h"

namespace gradc::regression {

// What the command line adds to every case.
struct CaseSettings {
  std::function<SessionOptions(const Case&)> session_options;
  Call call{};
  numerics::GivenTolerance tolerance{};
  bool allows_nan = false;  // In new goldens.
};

struct CaseResult {
  enum class Verdict : uint8_t { Passed, Failed, Skipped, Updated };

  std::string name{};
  std::string device{};  // Empty when the verdict is the same on every device, as for a file that cannot be read.
  Verdict verdict = Verdict::Passed;
  std::optional<ErrorKind> failure{};   // The gravest.
  std::vector<std::string> messages{};  // What failed, or why it was skipped.
  double seconds = 0;
  std::string software{};  // A line that says so, if the device is a software one.
  // What has moved since the goldens were made: as lines that follow the messages, and for a script.
  std::vector<std::string> changes{};
  Json changed{};

  void add_failure(ErrorKind cause, std::string message);
  void skip(std::string reason);

  Json to_json() const;
  static CaseResult from_json(const Json& json);
};

// Why the model's steps do not apply to `device`, or nothing if they do.
std::optional<std::string> reason_to_skip(const Case& model, const std::string& device, DevicePool& devices);

// Hands each step's outcome to `judge`, and stops if that throws. Errors name the step.
void run_steps(const std::shared_ptr<const Case>& model, const std::string& device,
               const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings,
               const std::function<void(size_t step, const Expectation&, const StepOutcome&)>& judge);

// "step 2 (line 14)", counting from 0 as --out does.
std::string place_of_step(const Case& model, size_t step);

// Never throws: a case that is broken fails.
CaseResult run_case(const TestCase& test, const std::string& device, const std::shared_ptr<DevicePool>& devices,
                    const CaseSettings& settings);

}  // namespace gradc::regression
