#include "backends/cpu/kernels/panel_packer.h"

#include <algorithm>
#include <cstring>

namespace gradc::cpu {

PanelPacker::PanelPacker(const ProductPlan& plan, const ProductRoutines& routines)
    : routines_(routines), b_(plan.b), width_(plan.panel_width), depth_block_(plan.depth_block), taps_(plan.taps) {
  ScratchLayout layout;
  offsets_.columns = layout.add(width_ * 8);
  offsets_.depth = layout.add(depth_block_ * 8);
  if (taps_ > 1) offsets_.unordered = layout.add(depth_block_ * width_ * size_of(plan.type));
  scratch_bytes_ = layout.size();
}

void PanelPacker::pack(int64_t batch, int64_t depth, int64_t column, std::byte* panel, std::byte* scratch) const {
  const DType type = compute_type(b_.dtype);
  const int64_t columns = std::min(width_, b_.lanes.size() - column);
  const int64_t depths = std::min(depth_block_, b_.depth.size() - depth);
  const auto depth_offsets = b_.depth.offsets(depth, depths, as<int64_t>(scratch + offsets_.depth));
  // Transposing is fast only in the order of memory, so the rows are put in the order of the sum afterwards.
  const bool is_flipped = taps_ > 1 && b_.depth.stride() < 0;
  if (is_flipped) std::ranges::reverse(depth_offsets);
  std::byte* target = taps_ > 1 ? scratch + offsets_.unordered : panel;
  if (columns < width_) std::memset(target, 0, depths * width_ * size_of(type));  // Leaves no stale NaN.
  routines_.pack(b_.dtype, {b_.data(batch), b_.lanes.offsets(column, columns, as<int64_t>(scratch + offsets_.columns)),
                            depth_offsets, target, width_});
  if (taps_ == 1) return;
  int64_t* next = depth_offsets.data();
  for (int64_t tap = 0; tap < taps_; ++tap) {
    for (int64_t row = tap; row < depths; row += taps_) *next++ = (is_flipped ? depths - 1 - row : row) * width_;
  }
  routines_.pack(type, {target, evenly_spaced(width_, 1, scratch + offsets_.columns), depth_offsets, panel, width_});
}

}  // namespace gradc::cpu
