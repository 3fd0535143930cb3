// Diffs seeded random graphs against the reference, and keeps each that fails beside a shrunken copy.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "fuzz/random_graph.h"
#include "runtime/device_pool.h"

namespace gradc::fuzz {

struct FuzzOptions {
  std::string device{};
  std::shared_ptr<DevicePool> devices{};  // With none open, since each worker takes a copy.
  RandomGraphOptions graphs{};
  std::vector<Case> given{};  // If there are any, a seed numbers one of these, and not a random graph.
  uint64_t first_seed = 0;
  uint64_t count = 100;
  size_t jobs = 1;
  bool poison = false;
  bool shrink = true;
  double shrink_seconds = 60;  // For each graph.
  std::filesystem::path folder = "fuzz-failures";
};

struct FuzzFinding {
  uint64_t seed = 0;
  DeviceInfo device{};
  std::string failure{};  // Empty when the graph passed.
  std::string file{};     // The smallest graph that shows it.
  std::string skipped{};  // Why the graph checked nothing, if so: "for want of f64".
};

// Writes the graph for `seed` into the folder, and returns its path.
std::filesystem::path write_random_graph(uint64_t seed, const FuzzOptions& options);

// Calls `hear` for each seed in order. Graphs run in child processes, so a crash or a hang is a finding too.
// Returns the device under test.
DeviceInfo fuzz(const FuzzOptions& options, const std::function<void(const FuzzFinding&)>& hear);

}  // namespace gradc::fuzz
