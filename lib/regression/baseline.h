// Whether a timing is slower than a saved one by more than either's noise.
#pragma once

#include <filesystem>

#include "runtime/benchmark.h"

namespace gradc::regression {

struct Slowdown {
  double baseline_us = 0;
  double change = 0;  // Of the median: 0.25 is a quarter slower.
  double noise = 0;   // The change that is put down to chance.

  bool is_real() const { return change > noise; }
};

// From what `gradc bench --json` printed. Fails if it was measured on another device, or if it
// has another value for a key of `work`.
Timing read_baseline(const std::filesystem::path& path, const DeviceInfo& device, const Json& work);

// The noise is half of each timing's spread from the 10th to the 90th percentile, summed, and at least `least_noise`.
Slowdown measure_slowdown(const Timing& now, const Timing& baseline, double least_noise);

}  // namespace gradc::regression
