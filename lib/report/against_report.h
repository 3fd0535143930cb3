// The page of a diff against another runtime or model.
#pragma once

#include <string>

#include "against/findings.h"

namespace gradc::report {

// One offline HTML page, with no script: both errors along the depth of the network, and the ranking.
std::string format_against_report(const against::Findings& findings);

}  // namespace gradc::report
