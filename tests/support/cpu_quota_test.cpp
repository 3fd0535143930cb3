#include "support/cpu_quota.h"

#include "scratch.h"

namespace gradc {
namespace {

TEST_CASE("the least quota of a group and those around it counts") {
  const ScratchFolder folder;
  const auto quota = [&](std::string_view memberships) {
    return cpu_quota(folder.write("cgroup", memberships), folder / "fs").value_or(0);
  };
  folder.write("fs/user.slice/job.scope/cpu.max", "max 100000\n");
  CHECK(quota("0::/user.slice/job.scope\n") == 0);
  folder.write("fs/user.slice/cpu.max", "250000 100000\n");
  CHECK(quota("0::/user.slice/job.scope\n") == 3);
  folder.write("fs/user.slice/job.scope/cpu.max", "50000 100000\n");
  CHECK(quota("0::/user.slice/job.scope\n") == 1);

  folder.write("fs/cpu/slurm/job:7/cpu.cfs_period_us", "100000\n");
  folder.write("fs/cpu/slurm/job:7/cpu.cfs_quota_us", "-1\n");
  CHECK(quota("4:cpu,cpuacct:/slurm/job:7\n0::/\n") == 0);
  folder.write("fs/cpu/slurm/job:7/cpu.cfs_quota_us", "400000\n");
  CHECK(quota("5:cpuset:/\n4:cpu,cpuacct:/slurm/job:7\n0::/\n") == 4);
  CHECK(quota("5:cpuset:/slurm/job:7\n") == 0);

  // A container that is told its group's name outside.
  folder.write("fs/cpu.max", "200000 100000\n");
  CHECK(quota("0::/docker/1234\n") == 2);
}

}  // namespace
}  // namespace gradc
