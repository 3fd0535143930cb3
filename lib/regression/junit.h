// Results as JUnit XML under Jenkins' schema, which CI services show as a list of tests.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace gradc::regression {

struct JunitCase {
  // A failure is a check that did not hold. An error is a check that could not be made.
  enum class Outcome : uint8_t { Passed, Failure, Error, Skipped };

  std::string group;  // The class name, such as the device.
  std::string name;
  Outcome outcome = Outcome::Passed;
  std::vector<std::string> messages{};  // Plain text, whose first line is the summary. Those of a pass are its output.
  double seconds = 0;
};

// A report is written before its run has read anything, so it replaces only XML or an empty file.
void write_junit(const std::filesystem::path& path, const std::vector<JunitCase>& cases);

}  // namespace gradc::regression
