#include "support/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <thread>

namespace gradc {

int available_cores() {
  auto cores = static_cast<long>(std::thread::hardware_concurrency());
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  if (std::FILE* file = std::fopen("/sys/fs/cgroup/cpu.max", "re")) {
    long quota = 0;
    long period = 0;
    if (std::fscanf(file, "%ld %ld", &quota, &period) == 2 && period > 0) {
      cores = std::min(cores, (quota + period - 1) / period);
    }
    std::fclose(file);
  }
  return static_cast<int>(std::max(cores, 1L));
}

}  // namespace gradc
