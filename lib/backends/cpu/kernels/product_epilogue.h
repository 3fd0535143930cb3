// Runs a contraction's epilogue on finished sums, transposing them first if the result lies the other way.
#pragma once

#include "backends/cpu/kernels/product_plan.h"
#include "backends/cpu/tiles/tile_program.h"

namespace gradc::cpu {

class ProductEpilogue {
 public:
  ProductEpilogue(const ProductPlan& plan, const Binding& binding);

  int64_t rows_at_once() const { return folded_ ? round_up(std::max<int64_t>(48, 6 * fold_), fold_) : plain_rows_; }
  // Lays out scratch for slabs of at most this many rows, and a task's columns.
  void fit(int64_t rows, ScratchLayout& layout);
  // Once for each task, before its slabs.
  void prepare(std::byte* scratch) const;
  void run(int64_t batch, const Tile& slab, const Operand& sums, std::byte* scratch) const;
  std::string describe() const { return program_.describe(); }

 private:
  void choose_fold(const Binding& binding);
  void run_plain(int64_t first_row, const Tile& slab, const Operand& sums, std::byte* scratch) const;
  void run_folded(int64_t first_row, int64_t rows, const Operand& sums, std::byte* scratch) const;

  const ProductPlan& plan_;
  const Routines& routines_;
  TileProgram program_;
  int64_t plain_rows_;  // At once, without folding.
  // Short rows would leave most of a chain's lanes idle. This program takes `fold_` of them as one.
  std::optional<TileProgram> folded_;
  int64_t fold_ = 1;
  int64_t transposed_pitch_ = 0;
  struct {
    int64_t rows, columns, transposed, runs, folded;
  } offsets_{};
};

}  // namespace gradc::cpu
