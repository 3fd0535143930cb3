// Packing the operand that a product reads as vectors.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "backends/cpu/kernels/product_plan.h"

namespace gradc::cpu {

// Packs a plan's `b` one panel of one block of depth at a time, in the order in which the block is summed.
class PanelPacker {
 public:
  PanelPacker(const ProductPlan& plan, const Routines& routines);

  int64_t scratch_bytes() const { return scratch_bytes_; }
  bool packs_as(const PanelPacker& other) const {
    return b_.reads_as(other.b_) && depth_block_ == other.depth_block_ && taps_ == other.taps_ &&
           transforms_taps_ == other.transforms_taps_;
  }
  void read_from(Address<> buffer) { b_.buffer = buffer; }
  void pack(int64_t batch, int64_t depth, int64_t column, std::byte* panel, std::byte* scratch) const;

  // For a copy of the whole operand.
  int64_t bytes() const { return batch_ * packed_rows(b_.depth.size()) * row_bytes(b_.lanes.size()); }
  void pack_all(Pool& pool, std::byte* copy) const;
  // The panels of `columns` columns, for the block of depth that starts at `depth`.
  std::span<const std::byte> block(const std::byte* copy, int64_t batch, int64_t depth, int64_t column,
                                   int64_t columns) const {
    return {copy + offset_of(batch, depth, column), copy + offset_of(batch, depth, column + columns)};
  }

 private:
  int64_t packed_rows(int64_t depths) const {
    return transforms_taps_ ? depths / taps_ * WinogradRoutines::kPlanes : depths;
  }
  int64_t row_bytes(int64_t columns) const { return round_up(columns, width_) * size_of(compute_type(b_.dtype)); }
  int64_t offset_of(int64_t batch, int64_t depth, int64_t column) const;

  const Routines& routines_;
  Factor b_;
  int64_t batch_;  // 1 if the whole batch shares the operand.
  int64_t width_;
  int64_t depth_block_;
  int64_t taps_;
  bool transforms_taps_;
  int64_t scratch_bytes_ = 0;
  struct {
    int64_t columns, depth, unordered;
  } offsets_{};
};

// A weight packed into panels once, for every recording that reads it the same way.
class KeptPanels {
 public:
  static std::shared_ptr<KeptPanels> of(const ProductPlan& plan, Machine& machine);
  KeptPanels(const ProductPlan& plan, Machine& machine);
  KeptPanels(const KeptPanels&) = delete;

  // Packs the weight if it has been written since it was last packed.
  void refresh();
  // As of the last refresh, and for sums of f32.
  bool is_finite();

  const std::byte* data() const { return panels_.data(); }
  std::span<const std::byte> block(int64_t batch, int64_t depth, int64_t column, int64_t columns) const {
    return packer_.block(data(), batch, depth, column, columns);
  }

 private:
  PanelPacker packer_;
  const HostStorage& weight_;
  std::byte* const address_;  // The plan's Address dies with its recording, which these panels may outlive.
  Machine& machine_;
  Memory panels_;
  uint64_t version_ = 0;
  std::optional<bool> is_finite_;
};

}  // namespace gradc::cpu
