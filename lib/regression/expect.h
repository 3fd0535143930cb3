// A step's `expect`, held against what the step did. A malformed expectation throws; an unmet one is described.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "numerics/compare.h"
#include "runtime/call.h"
#include "support/error.h"

namespace gradc::regression {

const Json& member_or_empty(const Json& json, std::string_view key);  // An empty object if there is none.

// Whether an expected result is {"min": a, "max": b}, as for a metric whose exact value does not matter.
bool is_value_range(const Json& entry);

struct StepOutcome {
  CallResult result{};
  std::optional<Error> error{};  // Without the graph's path, which an expected error could match by accident.
  Dims dims{};                   // After the step.
  bool has_usual_stats = true;   // Poison adds launches, transfers and bytes of its own.
  bool has_gradients = false;    // Whether the step asked for them.
};

// What `expect.stats` allows of one stat.
struct StatBound {
  int64_t min = 0;
  int64_t max = std::numeric_limits<int64_t>::max();
  std::vector<std::string> devices{};  // The kinds that it applies to. Empty for all.

  static StatBound parse(const Json& json);
  bool applies_to(const std::string& device) const;
  bool allows(int64_t value) const { return min <= value && value <= max; }
};

class Expectation {
 public:
  // How far rounding moves one of the step's results, named as in an --out file. It is slow, and seldom needed.
  using Noise = std::function<std::optional<Tensor>(const std::string& key)>;

  // The arguments outlive this object. The step's own rtol and atol replace those in `tolerance`.
  Expectation(const Json& step, const Model& model, numerics::GivenTolerance tolerance, Noise noise);

  bool wants_error() const { return expect_.find("error") != nullptr; }
  bool is_blank() const;                          // Whether it holds no check at all.
  bool checks(const StepOutcome& outcome) const;  // Whether any of its checks applies, and so could fail.
  // A line for each thing that is not as expected. Throws the outcome's error if none was expected.
  std::vector<std::string> unmet(const StepOutcome& outcome) const;

  // Parts of the above. `key` is as in an --out file, and `entry` is from `outputs` or `gradients`.
  std::optional<std::string> unmet_tensor(const std::string& key, const Json& entry, const Tensor& got,
                                          const Dims& dims) const;
  std::vector<std::string> unmet_file(const CallResult& result) const;

 private:
  std::optional<std::string> difference(const std::string& key, const Tensor& got, const Tensor& want) const;
  void check_tensors(bool gradients, const StepOutcome& outcome, std::vector<std::string>& lines) const;
  void check_stats(const CallResult& result, std::vector<std::string>& lines) const;

  const Json& expect_;
  const Model& model_;
  numerics::GivenTolerance tolerance_;
  Noise noise_;
};

}  // namespace gradc::regression
