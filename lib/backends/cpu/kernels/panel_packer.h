// Packs a plan's `b` one panel of one block of depth at a time, in the order in which the block is summed.
#pragma once

#include "backends/cpu/kernels/product_plan.h"

namespace gradc::cpu {

class PanelPacker {
 public:
  PanelPacker(const ProductPlan& plan, const ProductRoutines& routines);

  int64_t scratch_bytes() const { return scratch_bytes_; }
  bool packs_as(const PanelPacker& other) const {
    return b_.reads_as(other.b_) && depth_block_ == other.depth_block_ && taps_ == other.taps_;
  }
  void pack(int64_t batch, int64_t depth, int64_t column, std::byte* panel, std::byte* scratch) const;

 private:
  const ProductRoutines& routines_;
  Factor b_;
  int64_t width_;
  int64_t depth_block_;
  int64_t taps_;
  int64_t scratch_bytes_ = 0;
  struct {
    int64_t columns, depth, unordered;
  } offsets_{};
};

}  // namespace gradc::cpu
