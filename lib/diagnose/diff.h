// Runs the same calls on two devices and compares their results. Where those differ, it finds the first node that goes
// wrong and what cures it, or shows that both devices only round, and that the results still have digits.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/kernel_check.h"

namespace gradc::diagnose {

struct DiffOptions {
  std::array<std::string, 2> devices = {"cpu", "vulkan"};
  numerics::GivenTolerance tolerance{};  // With one, a difference fails even if it is rounding.
  int repeat = 1;                        // How many times each call is made. All must give the same bits.
  bool check_finite = false;
  bool blame = true;          // Whether to retry a fault with each of fusion, reuse and so on turned off.
  bool every_kernel = false;  // Whether to check every kernel even if the results agree, and measure drift.
  bool judges_graph = true;   // False looks only for a device's faults, and not for those that are the graph's own.
};

struct CallDiff {
  enum class Verdict : uint8_t {
    Agree,
    Rounding,  // Some results are out of tolerance, but every kernel holds.
    Differ,
    BothFail,
    NothingCompared,  // A result is all NaN on both devices.
  };

  Verdict verdict = Verdict::Agree;
  // Against the reference if it is one of the devices, and otherwise the second against the first.
  std::vector<std::pair<std::string, numerics::Comparison>> results{};
  std::optional<Error> error{};  // When both fail.
  bool is_skipped = false;       // Both skipped the update, so the results are only what was there before.
};

struct DiffResult {
  std::array<std::string, 2> devices{};  // Their ids.
  std::vector<CallDiff> calls{};         // Up to the first with a fault.
  std::optional<Fault> fault{};
  // By device, for those that have kernels: the last call that was checked kernel by kernel, without its values.
  std::vector<std::pair<std::string, CheckedCall>> checked{};
  bool passed = true;

  bool has_compared() const;  // Whether any call gave an element that is not NaN.
};

// The trial's own device is ignored. A device that is paired with itself has every kernel checked. A system failure is
// thrown.
DiffResult diff_devices(const Trial& trial, DiffOptions options);

}  // namespace gradc::diagnose
