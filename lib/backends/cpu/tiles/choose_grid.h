// Chooses the axes of a kernel along which vectors lie, by an estimate of what each choice costs.
#pragma once

#include "backends/cpu/tiles/tile_access.h"

namespace gradc::cpu {

// About how many cycles each position of the grid takes.
double estimate_cycles(const Body& body, const Grid& grid, const Routines& routines);

struct RowGrid {
  Grid grid;
  bool reduces_down_rows;  // Whether the kernel's rows are the grid's columns.
};

// Merges the last two axes if only guards keep them apart, as those of padding keep an image's pixels from its
// channels. A guard is then tested once for each line.
MapKernel with_guarded_axes_merged(const MapKernel& kernel);

Grid cheapest_grid(const MapKernel& kernel, const Routines& routines);
RowGrid cheapest_grid(const RowKernel& kernel, const Routines& routines);

}  // namespace gradc::cpu
