// The order in which a tile program computes a body's values and stores them.
//
// Work is done as late as the reductions allow. Within each stage the values that vary along less than the whole tile
// come first, so that the rest can run as one chain.
#pragma once

#include <vector>

#include "backends/cpu/tiles/tile_access.h"

namespace gradc::cpu {

// What a value varies along. One that varies only from row to row is laid out, and computed, as one row.
enum class Spread : uint8_t { Uniform = 0, PerRow = 1, PerColumn = 2, Full = 3 };

inline Spread operator|(Spread a, Spread b) { return static_cast<Spread>(static_cast<int>(a) | static_cast<int>(b)); }
inline bool varies(Spread spread, Spread along) { return (spread | along) == spread; }
// Whether a value is one and the same along each row of a step on `domain`.
inline bool is_scalar_in(Spread domain, Spread spread) {
  return !varies(spread, domain == Spread::PerRow ? Spread::PerRow : Spread::PerColumn);
}

// Which way a body's Reduces run, and whether one tile holds all that they run over.
struct Reduction {
  bool is_down_rows = false;
  bool spans_tiles = false;
};

struct Action {
  enum class Kind : uint8_t {
    Compute,
    Store,
    Prefetch,  // A share of what the loads will read in the next tile.
  };

  Kind kind = Kind::Compute;
  int32_t index = 0;  // Into the body's code, or its stores, or the parts.
  int32_t uses = 0;   // Of a computed value, before it is computed again.
};

struct Schedule {
  // One sweep over the tiles that a reduction spans. A body that needs no more than a tile at a time has one pass.
  struct Pass {
    std::vector<Action> actions;
    bool sweeps = true;  // False if it needs only the results of the reductions, and so any one tile will do.
  };

  std::vector<Spread> spreads;  // Of each instruction.
  // Of each instruction too. A sum has the two factors of a product that nothing else uses, which is then not computed.
  std::vector<std::vector<ValueId>> args;
  int32_t prefetch_parts = 0;
  std::vector<Pass> passes;  // Only the results of reductions carry over from one to the next.
};

Spread spread_of(const Access& access, const Grid& grid);
Schedule schedule_body(const Body& body, const Grid& grid, Reduction reduction);

}  // namespace gradc::cpu
