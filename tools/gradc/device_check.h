// gradc devices --check
#pragma once

#include "graph_flags.h"
#include "output.h"

namespace gradc::cli {

// Cases that fail go to `folder`, whole and shrunken.
ExitStatus check_device(const GraphFlags& flags, const std::string& folder);

}  // namespace gradc::cli
