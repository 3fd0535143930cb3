// The check that all processes of a run were given the same job.
#pragma once

#include "mpi/world.h"
#include "train/checkpoint.h"

namespace gradc::train {

// Every process calls it, and all fail if two differ in their build, device, graph, settings, data or starting point.
void check_agreement(mpi::World& world, const RunIdentity& run, const Call& call, const Progress& progress,
                     Session& session);

}  // namespace gradc::train
