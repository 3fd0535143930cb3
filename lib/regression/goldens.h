// `gradc test --update`: writes what a case's steps give into its `expect`s.
#pragma once

#include <string>
#include <vector>

#include "regression/run_case.h"

namespace gradc::regression {

// Values come from `ref` if it is among `under_test`, and otherwise from the first. Budgets are the most that any of
// them took. A value that still passes is kept, and nothing outside `expect` changes, comments and layout included.
// A case for a model also takes in the inputs that flags give. If a step fails, nothing is written. Never throws.
CaseResult update_case(const TestCase& test, const std::vector<std::string>& under_test,
                       const std::shared_ptr<DevicePool>& devices, const CaseSettings& settings);

// `stats`, fitted to one step's `runs` on several devices. `kinds` are the graph's "devices".
Json refit_stats(Json stats, const std::vector<CallResult>& runs, const std::vector<std::string>& kinds);

}  // namespace gradc::regression
