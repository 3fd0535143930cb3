// Files that hold work, which no result or report may replace.
#pragma once

#include <filesystem>
#include <string_view>

#include "command.h"

namespace gradc::cli {

bool holds_work(const std::filesystem::path& path);  // A checkpoint, or an imported graph's weights.
void check_holds_no_work(std::string_view flag, const std::filesystem::path& path,
                         std::string_view remedy = "remove that one");
void check_results_replace_no_work(Command& command);

}  // namespace gradc::cli
