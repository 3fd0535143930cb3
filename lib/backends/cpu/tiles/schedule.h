// The order in which a tile program computes a body's values and stores them.
//
// Work is done as late as the reductions allow. Within each stage the values that vary along less than the whole tile
// come first, so that the rest can run as one chain.
#pragma once

#include <vector>

#include "backends/cpu/tiles/tile_program.h"

namespace gradc::cpu {

struct Action {
  enum class Kind : uint8_t {
    Compute,
    Store,
    Prefetch,  // A part of each row that the loads will read in the next tile.
  };

  Kind kind = Kind::Compute;
  int32_t index = 0;  // Into the body's code, or its stores, or the parts.
  int32_t uses = 0;   // Of a computed value, before it is computed again.
};

struct Schedule {
  struct Sweep {
    std::vector<Action> actions;
    bool sweeps = true;  // As in Pass.
  };

  std::vector<Spread> spreads;  // Of each instruction.
  // Of each instruction too. A sum has the two factors of a product that nothing else uses, which is then not computed.
  std::vector<std::vector<ValueId>> args;
  int32_t prefetch_parts = 0;
  std::vector<Sweep> passes;  // Only the results of reductions carry over from one to the next.
};

Spread spread_of(const Access& access, const Grid& grid);
Schedule schedule_body(const Body& body, const Grid& grid, Reduction reduction);

}  // namespace gradc::cpu
