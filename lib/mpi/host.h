// What a process has to share with the others on its host.
#pragma once

#include <string>

#include "mpi/world.h"

namespace gradc::mpi {

struct HostShare {
  int hosts = 1;
  int rank_on_host = 0;
  int cores = 1;  // Its part of those that it may use.
};

std::string host_name();
HostShare find_host_share(World& world);  // Every process calls it.

}  // namespace gradc::mpi
