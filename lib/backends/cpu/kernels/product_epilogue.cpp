#include "backends/cpu/kernels/product_epilogue.h"

#include <algorithm>

namespace gradc::cpu {

void ProductEpilogue::fit(int64_t rows, ScratchLayout& layout) {
  if (!plan_.is_transposed) return program_.fit(kRowsAtOnce, plan_.task_columns, layout);
  const int64_t line = kCacheLine / size_of(plan_.type);
  transposed_pitch_ = round_up(rows, line) + line;
  offsets_.rows = layout.add(rows * 8);
  offsets_.columns = layout.add(line * 8);
  offsets_.transposed = layout.add(transposed_pitch_ * kCacheLine);
  program_.fit(line, rows, layout);
}

void ProductEpilogue::run(int64_t batch, const Tile& slab, const Operand& sums, std::byte* scratch) const {
  if (!plan_.is_transposed) {
    for (int64_t row = 0; row < slab.rows; row += kRowsAtOnce) {
      program_.run_epilogue(
          scratch,
          {batch * plan_.rows + slab.row + row, std::min(kRowsAtOnce, slab.rows - row), slab.column, slab.columns},
          {sums.row(row), sums.pitch});
    }
    return;
  }
  const int64_t size = size_of(plan_.type);
  const int64_t line = kCacheLine / size;
  const auto rows = evenly_spaced(slab.rows, sums.pitch / size, scratch + offsets_.rows);
  const Operand transposed{scratch + offsets_.transposed, transposed_pitch_ * size};
  for (int64_t column = 0; column < slab.columns; column += line) {
    const auto columns = evenly_spaced(std::min(line, slab.columns - column), 1, scratch + offsets_.columns);
    routines_.pack(plan_.type, {sums.data + column * size, rows, columns, transposed.data, transposed_pitch_});
    program_.run_epilogue(
        scratch, {batch * plan_.columns + slab.column + column, std::ssize(columns), slab.row, slab.rows}, transposed);
  }
}

}  // namespace gradc::cpu
