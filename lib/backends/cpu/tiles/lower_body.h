// Chooses the steps and chain ops for a body, and the places of its values.
#pragma once

#include "backends/cpu/tiles/tile_program.h"

namespace gradc::cpu {

TileCode lower_body(const Body& body, const Grid& grid, const Binding& binding, Reduction reduction);

}  // namespace gradc::cpu
