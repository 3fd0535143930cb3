// The share of the processors that Linux's control groups leave this process, as systemd, Slurm or a container sets it.
#pragma once

#include <filesystem>
#include <optional>

namespace gradc {

// In cores, rounded up: the least quota of the process's group and those around it, in cgroup v1 or v2.
std::optional<int> cpu_quota(const std::filesystem::path& memberships = "/proc/self/cgroup",
                             const std::filesystem::path& mounted = "/sys/fs/cgroup");

}  // namespace gradc
