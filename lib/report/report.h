// One offline HTML page about a plan: its kernels as a graph, their times and sources, the memory plan, and, for a
// diff, the error along the way. The page itself is the files in page/, and this fills in its data.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace gradc {

// How far one value is from where it should be.
struct ReportedError {
  size_t kernel = 0;  // That wrote it.
  std::string name;
  double excess = 0;  // The error over its tolerance, so that it fails above 1.
  std::string detail;
};

struct ReportedDiff {
  bool passed = true;
  std::string text{};  // As the command prints it.
  std::vector<ReportedError> errors{};
  std::optional<size_t> guilty_kernel{};
};

// Makes the step's call, to time its kernels and show their sources. If the call is refused, as for an input with no
// value, the page says so and shows the plan alone. The kernels in `findings` are those of this session and step.
std::string format_report(Session& session, const Step& step,
                          const std::optional<ReportedDiff>& findings = std::nullopt);

}  // namespace gradc
