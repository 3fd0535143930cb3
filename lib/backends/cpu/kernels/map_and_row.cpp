// Maps and row kernels: the size of their tiles, and how threads share those out.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/tiles/choose_grid.h"
#include "backends/cpu/tiles/tile_program.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kTileBytes = 20 << 10;  // With its operands, a tile's scratch should stay in the first-level cache.
constexpr int64_t kLargestTile = 8192;    // In elements. Any larger would save no overhead worth having.
constexpr int64_t kWholeRowBytes = 1 << 17;  // Beyond this, computing a row's values again beats keeping them.
constexpr int64_t kLongestPlainSum = 64;     // The most terms that are added one after another in f32.
constexpr int64_t kUsualReadBytes = 8;       // For each element: two operands in f32.

int64_t tile_elements(const TileProgram& program) {
  return std::clamp<int64_t>(kTileBytes / std::max<int64_t>(program.bytes_per_element(), 1), 512, kLargestTile);
}

// Where even the smallest tile overflows the first-level cache, a larger one at least spreads the cost of its many
// steps.
int64_t map_tile_elements(const TileProgram& program) {
  constexpr int64_t kSecondLevelBytes = 256 << 10;
  const int64_t elements = tile_elements(program);
  const int64_t bytes = program.bytes_per_element();
  return elements * bytes > 2 * kTileBytes ? std::max(elements, kSecondLevelBytes / bytes) : elements;
}

// Operands and scratch together. Some systems report no size for the cache.
int64_t first_level_tile_bytes() {
  static const int64_t bytes = std::clamp<int64_t>(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10, 64 << 10) * 2 / 3;
  return bytes;
}

// The size of the fewest equal parts of at most `limit`, as a multiple of `unit`.
int64_t even_part(int64_t size, int64_t limit, int64_t unit = 1) {
  return std::min(size, round_up(ceil_div(size, ceil_div(size, std::max(limit, unit))), unit));
}

// A task takes whole lines of tiles. A line is one tile, or all those that a reduction spans.
class TiledKernel final : public Runner {
 public:
  TiledKernel(const Body& body, const Grid& grid, const Binding& binding, Reduction reduction)
      : machine_(binding.machine),
        pool_(binding.machine.pool),
        program_(body, grid, binding, reduction),
        reduction_(reduction),
        height_(grid.height()),
        width_(grid.width()),
        tasks_(pool_.tasks_for(estimate_cycles(body, grid, binding.machine.routines) * static_cast<double>(height_) *
                               static_cast<double>(width_))) {}

  const TileProgram& program() const { return program_; }
  int64_t tasks() const { return tasks_; }

  // Whether it is a plain reduction down columns, whose tiles need nothing from each other until the end.
  bool can_share_lines() const { return reduction_.is_down_rows && program_.passes() == 2 && !program_.sweeps(1); }

  void set_tile(int64_t rows, int64_t columns) {
    rows_ = rows;
    columns_ = columns;
    ScratchLayout layout;
    program_.fit(rows, columns, layout);
    pool_.reserve_scratch(layout.size());
    shares_lines_ = can_share_lines() && ceil_div(width_, columns) < tasks_;
    if (shares_lines_)
      machine_.reserve_shared_scratch(ceil_div(height_, rows) * ceil_div(width_, columns) * totals_bytes());
  }

  void run() override {
    if (shares_lines_) return run_sharing_lines();
    const bool spans_rows = reduction_.spans_tiles && reduction_.is_down_rows;
    const bool spans_columns = reduction_.spans_tiles && !reduction_.is_down_rows;
    const int64_t line_rows = spans_rows ? height_ : rows_;
    const int64_t line_columns = spans_columns ? width_ : columns_;
    const int64_t lines_across = ceil_div(width_, line_columns);
    pool_.run(ceil_div(height_, line_rows) * lines_across, tasks_, [&](int64_t first, int64_t end, std::byte* scratch) {
      program_.prepare(scratch);
      for (int64_t line = first; line < end; ++line) {
        const int64_t row = line / lines_across * line_rows;
        const int64_t column = line % lines_across * line_columns;
        run_line(scratch, {row, std::min(line_rows, height_ - row), column, std::min(line_columns, width_ - column)});
      }
    });
  }

  std::string describe() const override {
    return fmt::format("grid {}x{}, tiles {}x{}\n{}", height_, width_, rows_, columns_, program_.describe());
  }

 private:
  int64_t totals_bytes() const { return program_.totals_per_column() * columns_ * 8; }

  // Threads take rows, as they do in most kernels, and so find them in their own caches.
  void run_sharing_lines() {
    const int64_t lines = ceil_div(width_, columns_);
    const int64_t tiles = ceil_div(height_, rows_) * lines;
    const auto tile_at = [&](int64_t index) {
      const int64_t row = index / lines * rows_;
      const int64_t column = index % lines * columns_;
      return Tile{row, std::min(rows_, height_ - row), column, std::min(columns_, width_ - column)};
    };
    std::byte* totals = machine_.shared_scratch->data();
    pool_.run(tiles, tasks_, [&](int64_t first, int64_t end, std::byte* scratch) {
      program_.prepare(scratch);
      for (int64_t index = first; index < end; ++index) {
        program_.run(scratch, tile_at(index), 0, true);
        program_.export_totals(scratch, tile_at(index).columns, totals + index * totals_bytes());
      }
    });
    pool_.run(lines, pool_.tasks_for(static_cast<double>(tiles * totals_bytes()) / 8),
              [&](int64_t first, int64_t end, std::byte* scratch) {
                program_.prepare(scratch);
                for (int64_t line = first; line < end; ++line) {
                  for (int64_t index = line; index < tiles; index += lines) {
                    program_.import_totals(scratch, tile_at(line).columns, totals + index * totals_bytes(),
                                           index == line);
                  }
                  program_.run(scratch, tile_at(line), 1, true);
                }
              });
  }

  void run_line(std::byte* scratch, const Tile& line) const {
    for (size_t pass = 0; pass < program_.passes(); ++pass) {
      const bool sweeps = program_.sweeps(pass);
      for (int64_t row = 0; row < (sweeps ? line.rows : 1); row += rows_) {
        for (int64_t column = 0; column < (sweeps ? line.columns : 1); column += columns_) {
          const Tile tile{line.row + row, std::min(rows_, line.rows - row), line.column + column,
                          std::min(columns_, line.columns - column)};
          program_.run(scratch, tile, pass, row == 0 && column == 0);
        }
      }
    }
  }

  Machine& machine_;
  Pool& pool_;
  TileProgram program_;
  Reduction reduction_;
  int64_t height_;
  int64_t width_;
  int64_t tasks_;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
  bool shares_lines_ = false;
};

std::unique_ptr<Runner> reduce_along_rows(const Body& body, const Grid& grid, const Binding& binding) {
  auto tiled = std::make_unique<TiledKernel>(body, grid, binding, Reduction{});
  int64_t columns = grid.width();
  if (columns > kLargestTile / 2 &&
      columns * std::max<int64_t>(tiled->program().bytes_per_element(), 16) > kWholeRowBytes) {
    tiled = std::make_unique<TiledKernel>(body, grid, binding, Reduction{.spans_tiles = true});
    const int64_t chunk = binding.machine.routines.chain.chunk;
    columns = even_part(columns, std::min(tile_elements(tiled->program()), kLongestPlainSum * chunk), chunk);
    if (const int64_t cut = tiled->program().column_cut(); cut != 0) columns = std::min(columns, cut);
  }
  const TileProgram& program = tiled->program();
  const auto set_elements = [&](int64_t elements) {
    const int64_t rows = std::min(elements / columns, ceil_div(grid.height(), tiled->tasks()));
    tiled->set_tile(even_part(grid.height(), rows), columns);
  };
  // A prefetched tile should stay in the first-level cache, and leave the second free to take in the next. So should
  // one whose steps cost little. Any other has stages with a latency of their own, which more rows should share.
  const int64_t read_bytes = program.prefetched_bytes() != 0 ? program.prefetched_bytes() : kUsualReadBytes;
  set_elements(first_level_tile_bytes() / (read_bytes + program.bytes_per_element()));
  if (program.prefetched_bytes() == 0 && !program.is_all_compiled())
    set_elements(4 * std::min(tile_elements(program), kLargestTile / 2));
  return tiled;
}

std::unique_ptr<Runner> reduce_down_rows(const Body& body, const Grid& grid, const Binding& binding) {
  const bool spans_tiles = grid.height() > kLongestPlainSum;
  auto tiled =
      std::make_unique<TiledKernel>(body, grid, binding, Reduction{.is_down_rows = true, .spans_tiles = spans_tiles});
  const int64_t rows = even_part(grid.height(), kLongestPlainSum);
  // With no scratch to keep hot, wide tiles read memory in the longest runs.
  const int64_t room = tiled->program().bytes_per_element() == 0 ? 1024 : tile_elements(tiled->program()) / rows;
  const int64_t threads = std::min<int64_t>(tiled->tasks(), binding.machine.pool.threads());
  const int64_t share =
      ceil_div(grid.width(), tiled->can_share_lines() ? ceil_div(threads, ceil_div(grid.height(), rows)) : threads);
  tiled->set_tile(rows, even_part(grid.width(), std::min(room, share), binding.machine.routines.chain.chunk));
  return tiled;
}

}  // namespace

std::unique_ptr<Runner> prepare(const MapKernel& kernel, const Binding& binding) {
  if (auto logic = prepare_logic(kernel, binding)) return logic;
  const Routines& routines = binding.machine.routines;
  const MapKernel merged = with_guarded_axes_merged(kernel);
  const Grid grid = cheapest_grid(merged, routines);
  auto tiled = std::make_unique<TiledKernel>(merged.body, grid, binding, Reduction{});
  const int64_t elements =
      std::min(map_tile_elements(tiled->program()), ceil_div(grid.height() * grid.width(), tiled->tasks()));
  // A few rows share the work of finding their runs, and may share cache lines.
  const int64_t fewest_rows = std::min(
      grid.height(), std::max<int64_t>(tiled->program().preferred_rows(),
                                       grid.width() <= elements || tiled->program().bytes_per_element() == 0 ? 1 : 4));
  const int64_t columns = even_part(grid.width(), elements / fewest_rows, routines.chain.chunk);
  tiled->set_tile(std::clamp(elements / columns / fewest_rows * fewest_rows, fewest_rows, grid.height()), columns);
  return tiled;
}

std::unique_ptr<Runner> prepare(const RowKernel& kernel, const Binding& binding) {
  const RowGrid best = cheapest_grid(kernel, binding.machine.routines);
  return (best.reduces_down_rows ? reduce_down_rows : reduce_along_rows)(kernel.body, best.grid, binding);
}

}  // namespace gradc::cpu
