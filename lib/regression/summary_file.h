// NAME.golden/nodes.summary: a line of JSON for each step and each of its values, so that version control shows which
// changed. The case does not name it, and passes or fails alike without it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "regression/value_summary.h"

namespace gradc::regression {

std::filesystem::path summary_path(const std::filesystem::path& case_path);

std::string format_summary(const std::vector<StepSummary>& steps);
std::vector<StepSummary> parse_summary(std::string_view text);

// Whether nothing of the user's would be lost by writing a summary there.
bool may_write_summary(const std::filesystem::path& path);

}  // namespace gradc::regression
