// gradc diff --against
#pragma once

#include <string>

#include "graph_flags.h"

namespace gradc::cli {

struct AgainstFlags {
  std::string against;
  numerics::GivenTolerance tolerance;
  std::string report;
  std::string junit;
};

ExitStatus run_diff_against(const GraphFlags& graph, const AgainstFlags& flags);

}  // namespace gradc::cli
