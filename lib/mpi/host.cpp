#include "mpi/host.h"

#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <vector>

#include "support/threads.h"

namespace gradc::mpi {

std::string host_name() {
  utsname names{};
  ::uname(&names);
  return names.nodename;
}

HostShare find_host_share(World& world) {
  cpu_set_t own{};
  ::sched_getaffinity(0, sizeof own, &own);
  const std::vector<std::string> hosts = world.share(host_name());
  const std::vector<std::string> masks = world.share(std::string(reinterpret_cast<const char*>(&own), sizeof own));
  HostShare share{.hosts = static_cast<int>(std::set(hosts.begin(), hosts.end()).size())};
  int rivals = 0;
  for (int other = 0; other < world.size(); ++other) {
    if (other == world.rank() || hosts[other] != hosts[world.rank()]) continue;
    cpu_set_t both;
    std::memcpy(&both, masks[other].data(), sizeof both);
    CPU_AND(&both, &both, &own);
    rivals += CPU_COUNT(&both) > 0 ? 1 : 0;
    share.rank_on_host += other < world.rank() ? 1 : 0;
  }
  share.cores = std::max(available_cores() / (rivals + 1), 1);
  return share;
}

}  // namespace gradc::mpi
