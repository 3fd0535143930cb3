#include "backends/cpu/tiles/tile_access.h"

#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/memory.h"
#include "backends/cpu/tiles/block_reader.h"

namespace gradc::cpu {
namespace {

constexpr size_t kRunsAtOnce = 128;
constexpr int64_t kRowsAtOnce = 64;

template <class Work>
void with_element(int64_t size, Work work) {
  switch (size) {
    case 1: return work(uint8_t{});
    case 2: return work(uint16_t{});
    case 4: return work(uint32_t{});
    default: return work(uint64_t{});
  }
}

template <class T>
void copy_strided(T* target, int64_t target_stride, const T* source, int64_t source_stride, int64_t count) {
  if (target_stride == 1 && source_stride == 1)
    return static_cast<void>(std::memcpy(target, source, count * sizeof(T)));
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; ++i) target[i * target_stride] = source[i * source_stride];
}

// The least i >= 0 at which start + i * step >= level, for a positive step.
int64_t first_reaching(int64_t start, int64_t step, int64_t level) {
  if (start >= level) return 0;
  return step == 1 ? level - start : ceil_div(level - start, step);
}

// Everything is passed by value, so that it stays in registers.
template <class T>
void copy_shifted(T* to, const T* from, int64_t stride, const int64_t* shifts, int64_t extent, int64_t count) {
  if (stride == 0 && extent == 1) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) to[i] = from[shifts[i]];
  } else if (stride == 1 && shifts[0] == shifts[count - 1] && std::equal(shifts + 1, shifts + count, shifts)) {
    std::copy_n(from + shifts[0] * extent, count, to);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * stride + shifts[i] * extent];
  }
}

}  // namespace

bool moves_along(const Access& access, const Axes& axes) {
  return std::ranges::any_of(axes, [&](size_t axis) {
    return access.element.strides[axis] != 0 ||
           std::ranges::any_of(access.guards, [&](const Guard& guard) { return guard.index.strides[axis] != 0; });
  });
}

TileAccess::TileAccess(const Access& access, const Grid& grid, Address<> buffer)
    : buffer_(buffer),
      format_(access.format),
      element_size_(size_of(access.dtype)),
      offset_(access.element.offset),
      rows_(grid.space, grid.rows, access.element) {
  const bool merges_columns = std::ranges::none_of(
      access.guards, [&](const Guard& guard) { return Walk(grid.space, grid.columns, guard.index).moves(); });
  columns_ = Walk(grid.space, grid.columns, access.element, merges_columns);
  for (const Guard& guard : access.guards) {
    guards_.push_back({guard.index.offset, guard.limit, Walk(grid.space, grid.rows, guard.index),
                       Walk(grid.space, grid.columns, guard.index, merges_columns)});
    guards_move_along_rows_ |= guards_.back().rows.moves();
  }
}

// An index that moves evenly over the tile is in range if its corners are.
bool TileAccess::is_inside(const Tile& tile) const {
  return std::ranges::all_of(guards_, [&](const GuardWalk& guard) {
    if (!guard.rows.is_one_run(tile.row, tile.rows) || !guard.columns.is_one_run(tile.column, tile.columns))
      return false;
    const int64_t first = guard.offset + guard.rows.at(tile.row) + guard.columns.at(tile.column);
    const int64_t down = guard.rows.stride() * (tile.rows - 1);
    const int64_t across = guard.columns.stride() * (tile.columns - 1);
    const auto [lowest, highest] = std::minmax({first, first + down, first + across, first + down + across});
    return lowest >= 0 && highest < guard.limit;
  });
}

std::optional<Operand> TileAccess::in_place(const Tile& tile) const {
  if (!is_contiguous() || !columns_.is_one_run(tile.column, tile.columns) || !rows_.is_one_run(tile.row, tile.rows) ||
      !is_inside(tile)) {
    return std::nullopt;
  }
  return Operand{address(offset_ + rows_.at(tile.row) + columns_.at(tile.column)), rows_.stride() * element_size_};
}

bool TileAccess::has_aligned_rows() const {
  return is_always_in_place() && reinterpret_cast<intptr_t>(address(offset_)) % kCacheLine == 0 &&
         rows_.stride() * element_size_ % kCacheLine == 0;
}

bool TileAccess::is_transposed() const {
  return rows_.stride() == 1 && rows_.run_length() >= 4 && std::abs(columns_.stride()) > 2;
}

bool TileAccess::has_transposed_runs(int64_t lanes) const {
  return element_size_ >= 4 && !format_ && guards_.empty() && columns_.stride_between_runs() == 1 &&
         std::min(std::abs(columns_.stride()), columns_.run_length()) >= lanes;
}

double TileAccess::run_cost(bool is_store) const {
  const auto run = static_cast<double>(columns_.run_length());
  if (guards_.empty() && !columns_.moves()) return 2 / run;
  if (format_) {
    const auto block = static_cast<double>(traits_of(*format_).elements);
    const auto step = static_cast<double>(std::abs(columns_.stride()));
    return (20 + block) / run + (step == 1 ? 0.5 : 20 + std::min(step, block));
  }
  if (is_plain() && columns_.is_one_run()) {
    // Few tiles are cut or copied where runs of rows are long.
    const double share = std::min(1.0, 32 / static_cast<double>(rows_.run_length()));
    return rows_.is_one_run() ? 0 : share * std::min(0.15 + 10 / run, 40 / run);
  }
  const int64_t stride = columns_.stride();
  const double per_run = (7 + 15.0 * static_cast<double>(guards_.size())) / run;
  if (stride == 1 || stride == 0) return per_run + (is_store ? 0.4 : 0.15);  // A store is a second pass.
  if (is_transposed()) return is_store ? 2 : 0.7;
  if (stride == 2 && !is_store) return per_run + 0.3;
  return per_run + (std::abs(stride) <= 4 ? 1 : 4);
}

// Whole vectors, and enough of them to be worth a call.
int64_t TileAccess::shuffle_period(int64_t lanes) const {
  const int64_t width = columns_.size();
  const auto repeats = [&](const GuardWalk& guard) { return guard.columns.at(columns_.period()) == 0; };
  if (!std::ranges::all_of(guards_, repeats)) return width;
  return std::min(width, round_up(512, std::lcm(columns_.period(), lanes)));
}

double TileAccess::shuffle_cost(int64_t lanes) const {
  constexpr int64_t kLongestPeriod = 16384;
  constexpr int64_t kFewestUses = 16;  // To repay making the table.
  const int64_t period = shuffle_period(lanes);
  if (element_size_ != 4 || format_ || guards_move_along_rows_ || period > kLongestPeriod ||
      rows_.size() * columns_.size() < kFewestUses * period)
    return INFINITY;
  const auto vectors = [&](int64_t stride) {
    return static_cast<double>(std::min(std::abs(stride), lanes)) / static_cast<double>(lanes);
  };
  const int64_t jump = columns_.stride_between_runs() - columns_.stride() * columns_.run_length();
  const double per_element =
      std::max(vectors(1), vectors(columns_.stride())) + vectors(jump) / static_cast<double>(columns_.run_length());
  return 3.5 * per_element + 20 / static_cast<double>(period);
}

void TileAccess::consider_shuffles(int64_t lanes) {
  if (shuffle_cost(lanes) >= run_cost(false) || has_transposed_runs(lanes)) return;
  const int64_t period = shuffle_period(lanes);
  std::vector<int64_t> offsets(period);
  columns_.offsets(0, period, offsets.data());
  std::vector<int64_t> indices(period);
  for (const GuardWalk& guard : guards_) {
    guard.columns.offsets(0, period, indices.data());
    for (int64_t i = 0; i < period; ++i) {
      if (guard.offset + indices[i] < 0 || guard.offset + indices[i] >= guard.limit) offsets[i] = Run::kOutside;
    }
  }
  shuffles_ = ShuffleTable::build(offsets, columns_.at(period), lanes);
  shuffled_columns_ = period == columns_.size() ? period : columns_.size() / lanes * lanes;
}

// Calls `visit(row of the tile, element at which the row starts, runs)`, from left to right within each row.
template <class Visit>
void TileAccess::for_each_row(const Tile& tile, Visit visit) const {
  std::array<Run, kRunsAtOnce> whole;
  std::array<Run, 3 * kRunsAtOnce> clipped;
  std::array<int64_t, kRowsAtOnce> starts;
  for (int64_t done = 0; done < tile.columns;) {
    const std::span<const Run> runs = columns_.runs(tile.column, done, tile.columns, whole);
    std::span<const Run> visited = runs;
    for (int64_t row = 0; row < tile.rows; ++row) {
      if (!guards_.empty() && (row == 0 || guards_move_along_rows_)) visited = clip(tile, row, runs, clipped.data());
      if (row % kRowsAtOnce == 0) rows_.offsets(tile.row + row, std::min(kRowsAtOnce, tile.rows - row), starts.data());
      visit(row, offset_ + starts[row % kRowsAtOnce], visited);
    }
    done = runs.back().column + runs.back().length;
  }
}

// Cuts each run into the part where every guard holds and the parts on either side.
std::span<const Run> TileAccess::clip(const Tile& tile, int64_t row, std::span<const Run> runs, Run* room) const {
  std::array<int64_t, kRunsAtOnce> firsts;
  std::array<int64_t, kRunsAtOnce> ends;
  for (size_t i = 0; i < runs.size(); ++i) {
    firsts[i] = 0;
    ends[i] = runs[i].length;
  }
  for (const GuardWalk& guard : guards_) {
    std::array<Run, kRunsAtOnce> indices;
    guard.columns.runs(tile.column, runs.front().column, runs.back().column + runs.back().length, indices);
    const int64_t base = guard.offset + guard.rows.at(tile.row + row);
    const int64_t step = std::abs(guard.columns.stride());
    const bool moves = guard.columns.moves();
    for (size_t i = 0; i < runs.size(); ++i) {
      int64_t start = base + (moves ? indices[i].offset : 0);
      if (guard.columns.stride() < 0) start = guard.limit - 1 - start;
      if (step != 0) {
        firsts[i] = std::max(firsts[i], first_reaching(start, step, 0));
        ends[i] = std::min(ends[i], first_reaching(start, step, guard.limit));
      } else if (start < 0 || start >= guard.limit) {
        ends[i] = 0;
      }
    }
  }
  Run* next = room;
  for (size_t i = 0; i < runs.size(); ++i) {
    const Run& run = runs[i];
    const auto end = static_cast<int32_t>(ends[i]);
    const auto first = static_cast<int32_t>(std::min(firsts[i], ends[i]));
    if (first > 0) *next++ = {Run::kOutside, run.column, first};
    if (end > first) *next++ = {run.offset + first * columns_.stride(), run.column + first, end - first};
    if (end < run.length) *next++ = {Run::kOutside, run.column + end, run.length - end};
  }
  return {room, next};
}

void TileAccess::load_runs(const Routines& routines, std::byte* target, int64_t element,
                           std::span<const Run> runs) const {
  if (format_) {
    BlockReader reader(routines, *format_, buffer_);
    for (const Run& run : runs) {
      float* to = as<float>(target) + run.column;
      if (run.offset == Run::kOutside) {
        std::fill_n(to, run.length, 0.0F);
      } else {
        reader.read(element + run.offset, columns_.stride(), run.length, to);
      }
    }
    return;
  }
  if (element_size_ == 4) return routines.copy.load_runs(target, address(element), runs, columns_.stride());
  with_element(element_size_, [&]<class T>(T zero) {
    for (const Run& run : runs) {
      T* to = as<T>(target) + run.column;
      if (run.offset == Run::kOutside) {
        std::fill_n(to, run.length, zero);
      } else {
        copy_strided(to, 1, as<T>(address(element + run.offset)), columns_.stride(), run.length);
      }
    }
  });
}

void TileAccess::load_transposed(const Routines& routines, const Tile& tile, const Operand& target) const {
  constexpr int64_t kSide = 64;
  std::array<int64_t, kSide> row_room;
  std::array<int64_t, kSide> column_room;
  for (int64_t row = 0; row < tile.rows; row += kSide) {
    const auto rows = rows_.offsets(tile.row + row, std::min(kSide, tile.rows - row), row_room.data());
    for (int64_t column = 0; column < tile.columns; column += kSide) {
      const auto columns =
          columns_.offsets(tile.column + column, std::min(kSide, tile.columns - column), column_room.data());
      Packing packing{nullptr, columns, rows, target.row(row) + column * element_size_, target.pitch / element_size_};
      if (format_) {
        alignas(kCacheLine) std::array<std::byte, BlockReader::room_to_pack(kSide, kSide) + Memory::kMargin> room;
        BlockReader(routines, *format_, buffer_).pack(offset_, packing, room.data());
      } else {
        packing.source = address(offset_);
        routines.product.pack(element_size_ == 4 ? DType::F32 : DType::F64, packing);
      }
    }
  }
}

// Each row of the tile is itself a transposed matrix, whose lines are its runs. Its ends may cut a run.
void TileAccess::load_transposed_runs(const Routines& routines, const Tile& tile, const Operand& target) const {
  constexpr int64_t kSide = 64;
  const int64_t run = columns_.run_length();
  const int64_t first = round_up(tile.column, run);
  const int64_t end = (tile.column + tile.columns) / run * run;
  const auto at_column = [&](int64_t column) {
    return Operand{target.data + (column - tile.column) * element_size_, target.pitch};
  };
  load_by_runs(routines, {tile.row, tile.rows, tile.column, first - tile.column}, target);
  std::array<int64_t, kSide> starts;
  std::array<int64_t, kSide> room;
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t start = first; start < end; start += kSide * run) {
      const int64_t runs = std::min(kSide, (end - start) / run);
      for (int64_t i = 0; i < runs; ++i) starts[i] = columns_.at(start + i * run);
      for (int64_t column = 0; column < run; column += kSide) {
        routines.product.pack(element_size_ == 4 ? DType::F32 : DType::F64,
                              {address(offset_ + rows_.at(tile.row + row)),
                               columns_.offsets(column, std::min(kSide, run - column), room.data()),
                               std::span(starts).first(runs), at_column(start + column).row(row), run});
      }
    }
  }
  load_by_runs(routines, {tile.row, tile.rows, end, tile.column + tile.columns - end}, at_column(end));
}

void TileAccess::load_by_runs(const Routines& routines, const Tile& tile, const Operand& target) const {
  for_each_row(tile, [&](int64_t row, int64_t element, std::span<const Run> runs) {
    load_runs(routines, target.row(row), element, runs);
  });
}

void TileAccess::load(const Routines& routines, const Tile& tile, const Operand& target) const {
  if (shuffles_ && tile.column % routines.lanes() == 0 && tile.column + tile.columns <= shuffled_columns_) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      shuffles_->load(routines, target.row(row), address(offset_ + rows_.at(tile.row + row)), tile.column,
                      tile.columns);
    }
    return;
  }
  if (tile.rows >= 4 && element_size_ >= 4 && guards_.empty() && is_transposed()) {
    return load_transposed(routines, tile, target);
  }
  if (has_transposed_runs(routines.lanes()) && tile.columns >= 4 * columns_.run_length())
    return load_transposed_runs(routines, tile, target);
  load_by_runs(routines, tile, target);
}

bool TileAccess::can_pick() const { return !columns_.moves() && element_size_ == 4 && !format_ && guards_.empty(); }

void TileAccess::pick(const Routines& routines, const Tile& tile, const Operand& target, const Operand& picks) const {
  std::array<int64_t, kRowsAtOnce> room;
  for (int64_t row = 0; row < tile.rows; row += kRowsAtOnce) {
    routines.copy.pick({target.row(row), target.pitch}, address(offset_),
                       rows_.offsets(tile.row + row, std::min(kRowsAtOnce, tile.rows - row), room.data()),
                       {as<int64_t>(picks.data), static_cast<size_t>(tile.columns)});
  }
}

void TileAccess::gather(const Routines& routines, const Tile& tile, const Operand& target, const Operand& shifts,
                        bool shifts_vary, int64_t extent) const {
  const bool rows_pick_alike = shifts_vary && shifts.pitch == 0 && tile.rows >= kFewestPickingRows && extent == 1;
  if (rows_pick_alike && can_pick()) return pick(routines, tile, target, shifts);
  if (!shifts_vary && is_plain()) {
    return for_each_row(tile, [=, this](int64_t row, int64_t element, std::span<const Run> runs) {
      const int64_t start = element + *as<int64_t>(shifts.row(row)) * extent;
      for (const Run run : runs)
        std::memcpy(target.row(row) + run.column * element_size_, address(start + run.offset),
                    run.length * element_size_);
    });
  }
  for_each_row(tile, [&](int64_t row, int64_t element, std::span<const Run> runs) {
    const int64_t* shift = as<int64_t>(shifts.row(row));
    if (!shifts_vary) return load_runs(routines, target.row(row), element + *shift * extent, runs);
    if (format_) {
      BlockReader reader(routines, *format_, buffer_);
      for (const Run run : runs) {
        float* to = as<float>(target.row(row)) + run.column;
        for (int64_t i = 0; i < run.length; ++i) {
          to[i] = run.offset == Run::kOutside
                      ? 0
                      : reader.at(element + run.offset + i * columns_.stride() + shift[run.column + i] * extent);
        }
      }
      return;
    }
    with_element(element_size_, [&]<class T>(T zero) {
      for (const Run run : runs) {
        T* to = as<T>(target.row(row)) + run.column;
        if (run.offset == Run::kOutside) {
          std::fill_n(to, run.length, zero);
        } else {
          copy_shifted(to, as<T>(address(element + run.offset)), columns_.stride(), shift + run.column, extent,
                       run.length);
        }
      }
    });
  });
}

std::optional<Operand> TileAccess::gathered_in_place(const Tile& tile, const Operand& shifts, int64_t extent) const {
  const auto shift = [&](int64_t row) { return *as<int64_t>(shifts.row(row)); };
  const int64_t step = tile.rows > 1 ? shift(1) - shift(0) : 0;
  for (int64_t row = 2; row < tile.rows; ++row) {
    if (shift(row) - shift(row - 1) != step) return std::nullopt;
  }
  const std::optional<Operand> unshifted = in_place(tile);
  if (!unshifted) return std::nullopt;
  const int64_t bytes = extent * element_size_;
  return Operand{unshifted->data + shift(0) * bytes, unshifted->pitch + step * bytes};
}

void TileAccess::load_indices(const Tile& tile, const Operand& target) const {
  for_each_row(tile, [&, stride = columns_.stride()](int64_t row, int64_t element, std::span<const Run> runs) {
    for (const Run run : runs) {
      int64_t* to = as<int64_t>(target.row(row)) + run.column;
      for (int64_t i = 0; i < run.length; ++i) to[i] = element + run.offset + i * stride;
    }
  });
}

void TileAccess::store(const Tile& tile, const Operand& source) const {
  with_element(element_size_, [&]<class T>(T /*zero*/) {
    for_each_row(tile, [&, stride = columns_.stride()](int64_t row, int64_t element, std::span<const Run> runs) {
      T* to = as<T>(address(element));
      const T* from = as<T>(source.row(row));
      for (const Run run : runs) copy_strided(to + run.offset, stride, from + run.column, 1, run.length);
    });
  });
}

}  // namespace gradc::cpu
