// Runs a case's steps, and summarises each tensor and node that they use.
//
// It always runs on the CPU, whichever device is under test. So two summaries never differ because their devices do.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "regression/run_case.h"
#include "regression/value_summary.h"

namespace gradc::regression {

struct SummarisedSteps {
  std::vector<StepSummary> steps{};  // A step that expects an error has none.
  std::string failure{};             // Why they stop short, if they do.
};

// The first `count` steps. With `rounding_seed`, each moves the last digits of its tensors, as rounding might.
SummarisedSteps summarise_steps(const std::shared_ptr<const Case>& model, size_t count,
                                const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings,
                                std::optional<uint64_t> rounding_seed = std::nullopt);

std::string key_of_step(Json step);  // See StepSummary.
bool expects_error(const Json& step);

// The values that a step returns, differentiates or leaves to the next.
std::vector<std::string> roots_of(const Model& model, const Step& step);

}  // namespace gradc::regression
