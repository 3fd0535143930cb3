// Times calls by the wall clock, from submission to completion, and kernels by the device's own.
#pragma once

#include <string>
#include <vector>

#include "runtime/session.h"

namespace gradc {

struct Timing {
  double median_us = 0;
  double min_us = 0;
  double p10_us = 0;
  double p90_us = 0;
  int64_t calls = 0;
  double compile_ms = 0;  // What the first call took beyond a replay, once its tensors were made.
  Stats stats{};          // Of a replay.
};

// Warms up, then calls for about `seconds`, and at least five times.
Timing time_calls(Session& session, const Step& step, double seconds);

struct KernelTiming {
  std::string kind;
  std::string extent;
  std::string label;
  double median_us = 0;
};

// For the session's latest recording. Empty if it has none.
std::vector<KernelTiming> time_kernels(Session& session);

}  // namespace gradc
