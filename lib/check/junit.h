// Results as JUnit XML, which CI services show as a list of tests.
#pragma once

#include <string>
#include <vector>

#include "check/run_case.h"

namespace gradc {

// One <testcase> for each case and device. An unmet expectation or a time-out is a <failure>, and any other fault an
// <error>.
std::string format_junit(const std::vector<CaseResult>& results);

}  // namespace gradc
