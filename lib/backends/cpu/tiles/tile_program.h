// Runs a kernel's body on one tile at a time.
#pragma once

#include <string>

#include "backends/cpu/tiles/compile_chains.h"
#include "backends/cpu/tiles/lower_body.h"

namespace gradc::cpu {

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
  // Whether its chains become machine code, which changes no bit of any result.
  bool compiles() const { return compiles_; }
  // Lays out scratch and compiles, for tiles of at most this size.
  void fit(int64_t rows, int64_t columns, ScratchLayout& layout);
  // Whether there is one pass, whose steps are compiled chains or only point at operands where they lie.
  bool is_all_compiled() const { return is_all_compiled_; }

  size_t passes() const { return code_.passes.size(); }
  bool sweeps(size_t pass) const { return code_.passes[pass].sweeps; }

  // Once for each task, before its tiles.
  void prepare(std::byte* scratch) const;

  void run(std::byte* scratch, const Tile& tile, size_t pass, bool starts_sweep) const {
    if (is_all_compiled_) return run_compiled(scratch, tile);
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
  void compile(int64_t rows, int64_t columns);
  void run_compiled(std::byte* scratch, const Tile& tile) const;
  void run_pieces(std::byte* scratch, const Tile& tile, size_t pass, bool starts_sweep,
                  const Operand& accumulator) const;
  void run_step(const Step& step, std::byte* scratch, const Tile& tile, bool starts_sweep) const;
  template <class T>
  void check(const Step& step, const Operand* table, const Tile& tile) const;

  const Routines& routines_;
  std::atomic<uint32_t>& failed_check_;
  int64_t width_;
  bool compiles_;
  TileCode code_;
  CompiledChains compiled_;
  bool is_all_compiled_ = false;
  std::vector<int64_t> repeats_;  // For the places of that kind.
  int64_t row_cut_ = 0;           // Tiles are cut at multiples of these, or if 0 not at all.
  int64_t column_cut_ = 0;
  int64_t table_offset_ = 0;
  int64_t bound_ops_offset_ = 0;
};

}  // namespace gradc::cpu
