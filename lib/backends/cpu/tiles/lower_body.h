// Lowers a kernel's body to a short list of steps, each of which works on a whole tile.
//
// Neighbouring 32-bit instructions become one chain, and the rest become loops. Operands stay in their buffers where
// the layout allows it and are copied to scratch where it does not. A value that is the same along a tile's rows, or
// down its columns, is computed once for each.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "backends/cpu/machine.h"
#include "backends/cpu/tiles/schedule.h"

namespace gradc::cpu {

// Where a value lives during a tile.
struct Place {
  enum class Kind : uint8_t {
    Scratch,
    View,       // In a buffer for the tiles that allow it, and otherwise scratch.
    Outside,    // Always in a buffer, or the caller's accumulator.
    Temporary,  // One chunk, for a value that does not outlive its chain.
    Constant,
    Repeated,  // A constant, written out once along a row, for loops.
  };

  Kind kind = Kind::Scratch;
  Spread spread = Spread::Full;
  int64_t element_size = 4;
  int64_t offset = 0;  // Into the scratch area, or the constants.
  int64_t pitch = 0;
  int64_t repeated = 0;  // The bits of that constant.
};

struct Step {
  enum class Kind : uint8_t {
    Load,        // Points `result` at the tile, or copies the tile to it.
    Gather,      // As Load, for the tile shifted by a.
    Pick,        // A gather whose rows share a, and which writes nothing beyond the tile.
    Indices,     // Writes the access's addresses.
    Locate,      // Points `result` at the tile if it can be written in place.
    LocateNext,  // Points `result` at the rows after the tile.
    Flush,       // Copies `result` to the tile unless it was.
    Chain,
    Loop,             // For each row.
    Fold,             // result = loop(result, a) for each row, where the first row is a copy.
    Carry,            // The same from tile to tile.
    MultiplyColumns,  // Into ScaledFloats.
    Check,
  };

  Kind kind = Kind::Loop;
  Spread domain = Spread::Full;
  std::string_view name{};
  int32_t result = 0;
  std::array<int32_t, 3> args{};
  size_t index = 0;  // Of the access, or the chain's first op.
  Loop loop = nullptr;
  int64_t extent = 0;  // Of a gather or a check, or the length of a chain.
  uint32_t check = 0;
};

// As in Schedule.
struct Pass {
  std::vector<Step> steps;
  bool sweeps = true;
};

struct TileCode {
  static constexpr int32_t kAccumulator = 0;  // The place of a contraction's product.

  std::vector<Pass> passes;
  std::vector<Place> places;
  std::vector<TileAccess> accesses;
  std::vector<ChainOp> ops;
  std::vector<std::string_view> op_names;
  std::vector<int64_t> constants;
  bool streams = false;
  int64_t prefetched_loads = 0;
};

// `will_be_compiled` promises that every chain over a whole tile becomes machine code, which also widens and narrows.
TileCode lower_body(const Body& body, const Grid& grid, const Binding& binding, Reduction reduction,
                    bool will_be_compiled);

}  // namespace gradc::cpu
