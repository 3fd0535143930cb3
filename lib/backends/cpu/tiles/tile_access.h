// A kernel's space as a grid of rows and columns, and an Access as a way to move a tile of that grid.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "backends/cpu/memory.h"
#include "backends/cpu/tiles/shuffle_table.h"
#include "backends/cpu/tiles/walk.h"
#include "device/kernel.h"

namespace gradc::cpu {

// Vectors lie along the columns.
struct Grid {
  Shape space;
  Axes rows;
  Axes columns;

  int64_t height() const { return size_along(space, rows); }
  int64_t width() const { return size_along(space, columns); }
  Grid transposed() const { return {space, columns, rows}; }
};

struct Tile {
  int64_t row = 0;
  int64_t rows = 1;
  int64_t column = 0;
  int64_t columns = 1;

  Tile transposed() const { return {column, columns, row, rows}; }
};

// Whether the address or a guard changes along any of `axes`.
bool moves_along(const Access& access, const Axes& axes);

class TileAccess {
 public:
  TileAccess(const Access& access, const Grid& grid, Address<> buffer);

  // The tile where it lies, if its rows are contiguous and evenly spaced.
  std::optional<Operand> in_place(const Tile& tile) const;
  bool is_always_in_place() const { return is_plain() && columns_.is_one_run() && rows_.is_one_run(); }
  // For one that is always in place.
  Operand at(int64_t row, int64_t column) const {
    return {address(offset_ + row * rows_.stride() + column), rows_.stride() * element_size_};
  }
  // How many rows and columns at a time it can be in place for, or 0 for all or none.
  int64_t rows_in_place() const { return is_plain() && !rows_.is_one_run() ? rows_.run_length() : 0; }
  int64_t columns_in_place() const { return is_plain() && !columns_.is_one_run() ? columns_.run_length() : 0; }
  bool has_shuffles() const { return shuffles_.has_value(); }
  // Whether it is always in place, with each row at the start of a cache line.
  bool has_aligned_rows() const;
  // Whether its elements are neighbours down the rows, and not along the columns.
  bool is_transposed() const;
  // About how many cycles it takes to move each element.
  double load_cost(int64_t lanes) const { return std::min(run_cost(false), shuffle_cost(lanes)); }
  double store_cost() const { return run_cost(true); }
  // Makes loads use shuffles, if they are cheaper.
  void consider_shuffles(int64_t lanes);

  // `target` needs a vector of room after each row.
  void load(const Routines& routines, const Tile& tile, const Operand& target) const;
  // `shifts` has an i64 for each row, or each element if `shifts_vary`, that moves the address by as many `extent`s.
  void gather(const Routines& routines, const Tile& tile, const Operand& target, const Operand& shifts,
              bool shifts_vary, int64_t extent) const;
  // The same where all rows share one row of shifts, each of one element. It writes nothing beyond the tile.
  static constexpr int64_t kFewestPickingRows = 4;  // To repay the planning of each vector's picks.
  bool can_pick() const;
  void pick(const Routines& routines, const Tile& tile, const Operand& target, const Operand& picks) const;
  // That tile where it lies, if it has a shift for each row and those are evenly spaced.
  std::optional<Operand> gathered_in_place(const Tile& tile, const Operand& shifts, int64_t extent) const;
  // Writes the addresses themselves, as i64.
  void load_indices(const Tile& tile, const Operand& target) const;
  void store(const Tile& tile, const Operand& source) const;

 private:
  struct GuardWalk {
    int64_t offset;
    int64_t limit;
    Walk rows;
    Walk columns;
  };

  bool is_contiguous() const { return !format_ && (columns_.stride() == 1 || columns_.size() == 1); }
  bool is_plain() const { return guards_.empty() && is_contiguous(); }
  bool has_transposed_runs(int64_t lanes) const;
  bool is_inside(const Tile& tile) const;
  double run_cost(bool is_store) const;
  double shuffle_cost(int64_t lanes) const;
  int64_t shuffle_period(int64_t lanes) const;
  std::byte* address(int64_t element) const { return buffer_ + element * element_size_; }
  template <class Visit>
  void for_each_row(const Tile& tile, Visit visit) const;
  std::span<const Run> clip(const Tile& tile, int64_t row, std::span<const Run> runs, Run* room) const;
  void load_runs(const Routines& routines, std::byte* target, int64_t element, std::span<const Run> runs) const;
  void load_by_runs(const Routines& routines, const Tile& tile, const Operand& target) const;
  void load_transposed(const Routines& routines, const Tile& tile, const Operand& target) const;
  void load_transposed_runs(const Routines& routines, const Tile& tile, const Operand& target) const;

  Address<> buffer_;
  std::optional<BlockFormat> format_;
  int64_t element_size_;
  int64_t offset_;
  Walk rows_;
  Walk columns_;
  std::vector<GuardWalk> guards_;
  bool guards_move_along_rows_ = false;
  std::optional<ShuffleTable> shuffles_;
  int64_t shuffled_columns_ = 0;  // Past these, a vector would reach into a period that does not exist.
};

}  // namespace gradc::cpu
