// gradc devices --check
#pragma once

#include "graph_flags.h"
#include "output.h"

namespace gradc::cli {

// Runs the checks whose names hold `filter`. Cases that fail go to `folder`, whole and shrunken.
ExitStatus check_device(const GraphFlags& flags, const std::string& folder, const std::string& filter);

}  // namespace gradc::cli
