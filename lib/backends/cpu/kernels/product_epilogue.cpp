#include "backends/cpu/kernels/product_epilogue.h"

#include <algorithm>

#include "backends/cpu/tiles/choose_grid.h"

namespace gradc::cpu {
namespace {

// Enough to share the cost of a tile's steps, and few enough that its sums are still in the first-level cache.
int64_t rows_of_tile(const ProductPlan& plan, const TileProgram& program) {
  constexpr int64_t kTileBytes = 16 << 10;
  constexpr int64_t kUnit = 2 * ProductRoutines::kPanelRows;
  const int64_t row_bytes =
      std::min(plan.task_columns, plan.columns) * (size_of(plan.type) + program.bytes_per_element());
  return kUnit * std::clamp<int64_t>(kTileBytes / row_bytes / kUnit, 1, 8);
}

}  // namespace

ProductEpilogue::ProductEpilogue(const ProductPlan& plan, const Binding& binding)
    : plan_(plan),
      routines_(binding.machine.routines),
      program_(plan.epilogue, plan.grid, binding),
      plain_rows_(rows_of_tile(plan, program_)) {
  const bool has_whole_rows = !plan.is_transposed && plan.task_columns >= plan.columns && !plan.grid.rows.empty();
  // Machine code leaves no vector idle.
  const bool fills_lanes = program_.compiles() && plan.columns >= routines_.lanes();
  if (has_whole_rows && !fills_lanes && plan.type == DType::F32) choose_fold(binding);
}

void ProductEpilogue::choose_fold(const Binding& binding) {
  constexpr int64_t kMostFolded = 16;
  constexpr double kCopyCycles = 0.1;
  const size_t axis = plan_.grid.rows.back();
  double least = estimate_cycles(plan_.epilogue, plan_.grid, routines_) - kCopyCycles;
  for (int64_t fold = 2; fold <= kMostFolded && fold * plan_.columns <= 8 * routines_.chain.chunk; ++fold) {
    if (plan_.grid.space[axis] % fold != 0) continue;
    // The rows that are taken together make a new axis, which comes first among the columns.
    Grid grid = plan_.grid;
    grid.space[axis] /= fold;
    grid.columns.insert(grid.columns.begin(), grid.space.size());
    grid.space.push_back(fold);
    Body body = plan_.epilogue;
    for_each_affine(body, [&](Affine& affine) {
      affine.strides.push_back(affine.strides[axis]);
      affine.strides[axis] *= fold;
    });
    if (const double cycles = estimate_cycles(body, grid, routines_); cycles < least) {
      least = cycles;
      fold_ = fold;
      folded_.emplace(body, grid, binding);
    }
  }
}

void ProductEpilogue::prepare(std::byte* scratch) const {
  program_.prepare(scratch);
  if (folded_) folded_->prepare(scratch);
}

void ProductEpilogue::fit(int64_t rows, ScratchLayout& layout) {
  if (folded_) {
    offsets_.runs = layout.add(rows_at_once() * static_cast<int64_t>(sizeof(Run)));
    offsets_.folded = layout.add(rows_at_once() * plan_.columns * 4 + Memory::kMargin);
    folded_->fit(rows_at_once() / fold_, fold_ * plan_.columns, layout);
  }
  if (!plan_.is_transposed) return program_.fit(plain_rows_, plan_.task_columns, layout);
  const int64_t line = kCacheLine / size_of(plan_.type);
  transposed_pitch_ = round_up(rows, line) + line;
  offsets_.rows = layout.add(rows * 8);
  offsets_.columns = layout.add(line * 8);
  offsets_.transposed = layout.add(transposed_pitch_ * kCacheLine);
  program_.fit(line, rows, layout);
}

void ProductEpilogue::run_plain(int64_t first_row, const Tile& slab, const Operand& sums, std::byte* scratch) const {
  for (int64_t row = 0; row < slab.rows; row += plain_rows_) {
    program_.run_epilogue(scratch, {first_row + row, std::min(plain_rows_, slab.rows - row), slab.column, slab.columns},
                          {sums.row(row), sums.pitch});
  }
}

void ProductEpilogue::run_folded(int64_t first_row, int64_t rows, const Operand& sums, std::byte* scratch) const {
  const auto columns = static_cast<int32_t>(plan_.columns);
  const std::span runs(as<Run>(scratch + offsets_.runs), rows);
  for (int32_t row = 0; row < rows; ++row) runs[row] = {row * sums.pitch / 4, row * columns, columns};
  routines_.copy.load_runs(scratch + offsets_.folded, sums.data, runs, 1);
  folded_.value().run_epilogue(scratch, {first_row / fold_, rows / fold_, 0, fold_ * columns},
                               {scratch + offsets_.folded, fold_ * columns * 4});
}

void ProductEpilogue::run(int64_t batch, const Tile& slab, const Operand& sums, std::byte* scratch) const {
  if (!plan_.is_transposed) {
    const int64_t first = batch * plan_.rows + slab.row;
    for (int64_t done = 0, rows = 0; done < slab.rows; done += rows) {
      const int64_t left = slab.rows - done;
      const int64_t misaligned = (fold_ - (first + done) % fold_) % fold_;
      const bool folds = folded_ && misaligned == 0 && left >= fold_;
      rows = folds            ? std::min(left, rows_at_once()) / fold_ * fold_
             : misaligned > 0 ? std::min(left, misaligned)
                              : left;
      const Operand part{sums.row(done), sums.pitch};
      folds ? run_folded(first + done, rows, part, scratch)
            : run_plain(first + done, {0, rows, slab.column, slab.columns}, part, scratch);
    }
    return;
  }
  const int64_t size = size_of(plan_.type);
  const int64_t line = kCacheLine / size;
  const auto rows = evenly_spaced(slab.rows, sums.pitch / size, scratch + offsets_.rows);
  const Operand transposed{scratch + offsets_.transposed, transposed_pitch_ * size};
  for (int64_t column = 0; column < slab.columns; column += line) {
    const auto columns = evenly_spaced(std::min(line, slab.columns - column), 1, scratch + offsets_.columns);
    routines_.product.pack(plan_.type, {sums.data + column * size, rows, columns, transposed.data, transposed_pitch_});
    program_.run_epilogue(
        scratch, {batch * plan_.columns + slab.column + column, std::ssize(columns), slab.row, slab.rows}, transposed);
  }
}

}  // namespace gradc::cpu
