#include "support/cpu_quota.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <string>

namespace gradc {
namespace {

// No limit is "max" in v2, and -1 in v1.
std::optional<int> quota_of_group(const std::filesystem::path& folder, bool is_v2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_v2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

}  // namespace

std::optional<int> cpu_quota(const std::filesystem::path& memberships, const std::filesystem::path& mounted) {
  std::optional<int> least;
  std::ifstream lines(memberships);
  std::string hierarchy;
  std::string controllers;
  std::string group;
  while (std::getline(std::getline(std::getline(lines, hierarchy, ':'), controllers, ':'), group)) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A container may see its own group as the root, so the walk ends there whatever it found on the way.
    for (std::filesystem::path path = std::filesystem::path(group).relative_path();; path = path.parent_path()) {
      const std::optional<int> quota = quota_of_group((is_v2 ? mounted : mounted / "cpu") / path, is_v2);
      if (quota) least = std::min(*quota, least.value_or(INT_MAX));
      if (path.empty()) break;
    }
  }
  return least;
}

}  // namespace gradc
