// Keeps a case's summary up to date, and holds the case to it when it fails.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "regression/run_case.h"

namespace gradc::regression {

struct SummaryUpdate {
  std::optional<std::string> text{};  // For the file, unless it should stay as it is.
  std::string problem{};              // Why the summary is not complete.
};

// Unless `has_new_goldens`, an old summary is kept while only rounding sets it apart.
SummaryUpdate update_summary(const std::shared_ptr<const Case>& model, bool has_new_goldens,
                             const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings);

// Adds to `result` what has moved in the steps up to `failed_step`, if the case has a summary. Never throws.
void explain_failure(const std::shared_ptr<const Case>& model, size_t failed_step,
                     const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings, CaseResult& result);

}  // namespace gradc::regression
