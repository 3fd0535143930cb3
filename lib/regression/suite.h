// Runs many cases on many devices, in worker processes, so that no case can stop the others.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "regression/run_case.h"

namespace gradc::regression {

struct SuiteOptions {
  std::vector<std::string> devices{};                         // Empty for every available one.
  std::function<std::shared_ptr<DevicePool>()> open_devices;  // Called in each worker.
  CaseSettings settings{};
  size_t jobs = 1;
  double time_limit = 0;  // In seconds, for one case on one device. 0 is none.
  bool update = false;    // Writes each case's goldens before running it.
};

// Tells `hear` of each result, in the order of the cases. Fails if a device asked for cannot be opened.
void run_suite(const std::vector<TestCase>& cases, const SuiteOptions& options,
               const std::function<void(const CaseResult&)>& hear);

}  // namespace gradc::regression
