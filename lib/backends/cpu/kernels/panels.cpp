#include "backends/cpu/kernels/panels.h"

#include <algorithm>
#include <cstring>

namespace gradc::cpu {

PanelPacker::PanelPacker(const ProductPlan& plan, const Routines& routines)
    : routines_(routines),
      b_(plan.b),
      batch_(plan.b.batch.moves() ? plan.batch : 1),
      width_(plan.panel_width),
      depth_block_(plan.depth_block),
      taps_(plan.taps),
      transforms_taps_(plan.transforms_taps) {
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
  const bool is_flipped = taps_ > 1 && !transforms_taps_ && b_.depth.stride() < 0;
  if (is_flipped) std::ranges::reverse(depth_offsets);
  std::byte* target = taps_ > 1 ? scratch + offsets_.unordered : panel;
  if (columns < width_) std::memset(target, 0, depths * width_ * size_of(type));  // Leaves no stale NaN.
  routines_.product.pack(b_.dtype,
                         {b_.data(batch), b_.lanes.offsets(column, columns, as<int64_t>(scratch + offsets_.columns)),
                          depth_offsets, target, width_});
  if (taps_ == 1) return;
  if (transforms_taps_)
    return routines_.winograd.transform_filters(as<float>(target), depths / taps_, as<float>(panel));
  int64_t* next = depth_offsets.data();
  for (int64_t tap = 0; tap < taps_; ++tap) {
    for (int64_t row = tap; row < depths; row += taps_) *next++ = (is_flipped ? depths - 1 - row : row) * width_;
  }
  routines_.product.pack(type,
                         {target, evenly_spaced(width_, 1, scratch + offsets_.columns), depth_offsets, panel, width_});
}

int64_t PanelPacker::offset_of(int64_t batch, int64_t depth, int64_t column) const {
  return packed_rows(batch % batch_ * b_.depth.size() + depth) * row_bytes(b_.lanes.size()) +
         packed_rows(std::min(depth_block_, b_.depth.size() - depth)) * row_bytes(column);
}

void PanelPacker::pack_all(Pool& pool, std::byte* copy) const {
  const int64_t panels = ceil_div(b_.lanes.size(), width_);
  const int64_t blocks = ceil_div(b_.depth.size(), depth_block_);
  const int64_t tasks = pool.tasks_for(static_cast<double>(batch_ * b_.depth.size() * b_.lanes.size()));
  pool.run(batch_ * blocks * panels, tasks, [&](int64_t first, int64_t end, std::byte* scratch) {
    for (int64_t unit = first; unit < end; ++unit) {
      const int64_t column = unit % panels * width_;
      const int64_t depth = unit / panels % blocks * depth_block_;
      const int64_t batch = unit / panels / blocks;
      pack(batch, depth, column, copy + offset_of(batch, depth, column), scratch);
    }
  });
}

std::shared_ptr<KeptPanels> KeptPanels::of(const ProductPlan& plan, Machine& machine) {
  auto& copies = HostStorage::at(plan.b.location).panels;
  std::erase_if(copies, [](const std::weak_ptr<KeptPanels>& copy) { return copy.expired(); });
  const PanelPacker packer(plan, machine.routines);
  for (const std::weak_ptr<KeptPanels>& copy : copies) {
    if (auto panels = copy.lock(); panels->packer_.packs_as(packer)) return panels;
  }
  auto panels = std::make_shared<KeptPanels>(plan, machine);
  copies.push_back(panels);
  return panels;
}

KeptPanels::KeptPanels(const ProductPlan& plan, Machine& machine)
    : packer_(plan, machine.routines),
      weight_(HostStorage::at(plan.b.location)),
      address_(plan.b.buffer),
      machine_(machine),
      panels_(packer_.bytes()) {
  packer_.read_from(Address<>(&address_));
  machine.pool.reserve_scratch(packer_.scratch_bytes());
}

void KeptPanels::refresh() {
  if (weight_.version == version_) return;
  version_ = weight_.version;
  is_finite_.reset();
  packer_.pack_all(machine_.pool, panels_.data());
}

bool KeptPanels::is_finite() {
  if (!is_finite_) is_finite_ = machine_.routines.sparse.are_finite({panels_.data(), panels_.data() + panels_.size()});
  return *is_finite_;
}

}  // namespace gradc::cpu
