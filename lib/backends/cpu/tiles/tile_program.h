// A kernel's body as a short list of steps, each of which works on a whole tile.
//
// Neighbouring 32-bit instructions become one chain, and the rest become loops. Operands stay in their buffers where
// the layout allows it and are copied to scratch where it does not. A value that is the same along a tile's rows, or
// down its columns, is computed once for each.
#pragma once

#include <string>
#include <vector>

#include "backends/cpu/machine.h"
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

// Where a value lives during a tile.
struct Place {
  enum class Kind : uint8_t {
    Scratch,
    View,       // In a buffer for the tiles that allow it, and otherwise scratch.
    Outside,    // Always in a buffer, or the caller's accumulator.
    Temporary,  // One chunk, for a value that does not outlive its chain.
    Constant,
  };

  Kind kind = Kind::Scratch;
  Spread spread = Spread::Full;
  int64_t element_size = 4;
  int64_t offset = 0;  // Into the scratch area, or the constants.
  int64_t pitch = 0;
};

struct Step {
  enum class Kind : uint8_t {
    Load,      // Points `result` at the tile, or copies the tile to it.
    Gather,    // Copies the tile shifted by a.
    Indices,   // Writes the access's addresses.
    Aim,       // Points `result` at the tile if it can be written in place.
    AimAhead,  // Points `result` at the rows after the tile.
    Flush,     // Copies `result` to the tile unless it was.
    Chain,
    Loop,   // For each row.
    Fold,   // result = loop(result, a) for each row, where the first row is a copy.
    Carry,  // The same from tile to tile.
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

// One sweep over the tiles that a reduction spans. A body that needs no more than a tile at a time has one pass.
struct Pass {
  std::vector<Step> steps;
  bool sweeps = true;  // False if it needs only the results of the reductions, and so any one tile will do.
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

class TileProgram {
 public:
  TileProgram(const Body& body, const Grid& grid, const Binding& binding, Reduction reduction = {});

  // The scratch that each element of a tile takes.
  int64_t bytes_per_element() const;
  // What each element of a tile reads from memory, where that is prefetched.
  int64_t prefetched_bytes() const { return 4 * code_.prefetched_loads; }
  // The fewest rows with which a tile uses whole cache lines of a transposed operand.
  int64_t preferred_rows() const;
  // The most columns that are run at a time, or 0 for any number.
  int64_t column_cut() const { return column_cut_; }
  // Lays out scratch for tiles of at most this size.
  void fit(int64_t rows, int64_t columns, ScratchLayout& layout);

  size_t passes() const { return code_.passes.size(); }
  bool sweeps(size_t pass) const { return code_.passes[pass].sweeps; }

  // Once for each task, before its tiles.
  void prepare(std::byte* scratch) const;

  void run(std::byte* scratch, const Tile& tile, size_t pass, bool starts_sweep) const {
    run_pieces(scratch, tile, pass, starts_sweep, {scratch});
  }
  void run_epilogue(std::byte* scratch, const Tile& tile, const Operand& accumulator) const {
    run_pieces(scratch, tile, 0, true, accumulator);
  }

  // So that threads can share a sweep of the first pass: each runs a tile as if it began the sweep and exports its
  // totals, and one thread then imports them all in order.
  int64_t totals_per_column() const;
  void export_totals(std::byte* scratch, int64_t columns, std::byte* totals) const;
  void import_totals(std::byte* scratch, int64_t columns, const std::byte* totals, bool starts_sweep) const;

  std::string describe() const;

 private:
  Operand* operands(std::byte* scratch) const { return as<Operand>(scratch + table_offset_); }
  Operand in_scratch(std::byte* scratch, int32_t place) const;
  void choose_cuts(const Body& body, Reduction reduction);
  void run_pieces(std::byte* scratch, const Tile& tile, size_t pass, bool starts_sweep,
                  const Operand& accumulator) const;
  void run_step(const Step& step, std::byte* scratch, const Tile& tile, bool starts_sweep) const;
  template <class T>
  void check(const Step& step, const Operand* table, const Tile& tile) const;

  const Routines& routines_;
  std::atomic<uint32_t>& failed_check_;
  TileCode code_;
  int64_t row_cut_ = 0;  // Tiles are cut at multiples of these, or if 0 not at all.
  int64_t column_cut_ = 0;
  int64_t table_offset_ = 0;
  int64_t bound_ops_offset_ = 0;
};

// About how many cycles each position of the grid takes.
double estimate_cycles(const Body& body, const Grid& grid, const Routines& routines);

}  // namespace gradc::cpu
