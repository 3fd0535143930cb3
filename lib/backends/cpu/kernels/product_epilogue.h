// Runs a contraction's epilogue on finished sums, transposing them first if the result lies the other way.
#pragma once

#include "backends/cpu/kernels/product_plan.h"
#include "backends/cpu/tiles/tile_program.h"

namespace gradc::cpu {

class ProductEpilogue {
 public:
  static constexpr int64_t kRowsAtOnce = 12;

  ProductEpilogue(const ProductPlan& plan, const Binding& binding)
      : plan_(plan), routines_(binding.machine.routines.product), program_(plan.epilogue, plan.grid, binding) {}

  // Lays out scratch for slabs of at most this many rows, and a task's columns.
  void fit(int64_t rows, ScratchLayout& layout);
  // Once for each task, before its slabs.
  void prepare(std::byte* scratch) const { program_.prepare(scratch); }
  void run(int64_t batch, const Tile& slab, const Operand& sums, std::byte* scratch) const;
  std::string describe() const { return program_.describe(); }

 private:
  const ProductPlan& plan_;
  const ProductRoutines& routines_;
  TileProgram program_;
  int64_t transposed_pitch_ = 0;
  struct {
    int64_t rows, columns, transposed;
  } offsets_{};
};

}  // namespace gradc::cpu
