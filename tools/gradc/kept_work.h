// Files that hold work, which no result or report may replace.
#pragma once

#include "command.h"
#include "runtime/kept_files.h"

namespace gradc::cli {

void check_results_replace_no_work(Command& command);

}  // namespace gradc::cli
