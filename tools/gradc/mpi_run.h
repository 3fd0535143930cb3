// A command as one of the processes that mpirun or srun started.
#pragma once

#include <functional>

#include "graph_flags.h"
#include "mpi/world.h"
#include "output.h"

namespace gradc::cli {

// Gives `flags` this process's share of its host, and runs the command. Only the first process prints. An error in any
// ends them all, is reported once, and gives each the same status.
ExitStatus run_under_mpi(GraphFlags& flags, const std::function<ExitStatus(mpi::World& world)>& command);

}  // namespace gradc::cli
