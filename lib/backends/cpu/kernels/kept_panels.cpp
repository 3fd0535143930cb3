#include "backends/cpu/kernels/kept_panels.h"

#include <algorithm>

namespace gradc::cpu {

std::shared_ptr<KeptPanels> KeptPanels::of(const ProductPlan& plan, Machine& machine) {
  auto& copies = HostStorage::at(plan.b.location).panels;
  std::erase_if(copies, [](const std::weak_ptr<KeptPanels>& copy) { return copy.expired(); });
  const PanelPacker packer(plan, machine.routines.product);
  for (const std::weak_ptr<KeptPanels>& copy : copies) {
    if (auto panels = copy.lock(); panels->packer_.packs_as(packer)) return panels;
  }
  auto panels = std::make_shared<KeptPanels>(plan, machine);
  copies.push_back(panels);
  return panels;
}

KeptPanels::KeptPanels(const ProductPlan& plan, Machine& machine)
    : packer_(plan, machine.routines.product),
      weight_(HostStorage::at(plan.b.location)),
      machine_(machine),
      element_size_(size_of(plan.type)),
      panel_width_(plan.panel_width),
      depth_block_(plan.depth_block),
      batch_(plan.b.batch.moves() ? plan.batch : 1),
      depth_(plan.depth),
      columns_(plan.columns),
      panels_(batch_ * depth_ * round_up(columns_, panel_width_) * element_size_) {
  machine.pool.reserve_scratch(packer_.scratch_bytes());
}

int64_t KeptPanels::offset_of(int64_t batch, int64_t depth, int64_t column) const {
  const int64_t rows_before = batch % batch_ * depth_ + depth;
  return (rows_before * round_up(columns_, panel_width_) + column * std::min(depth_block_, depth_ - depth)) *
         element_size_;
}

std::span<const std::byte> KeptPanels::block(int64_t batch, int64_t depth, int64_t column, int64_t columns) const {
  return {panels_.data() + offset_of(batch, depth, column),
          panels_.data() + offset_of(batch, depth, round_up(column + columns, panel_width_))};
}

void KeptPanels::refresh() {
  if (weight_.version == version_) return;
  version_ = weight_.version;
  is_finite_.reset();
  const int64_t panels = ceil_div(columns_, panel_width_);
  const int64_t blocks = ceil_div(depth_, depth_block_);
  const int64_t tasks = machine_.pool.tasks_for(static_cast<double>(batch_ * depth_ * columns_));
  machine_.pool.run(batch_ * blocks * panels, tasks, [&](int64_t first, int64_t end, std::byte* scratch) {
    for (int64_t unit = first; unit < end; ++unit) {
      const int64_t column = unit % panels * panel_width_;
      const int64_t depth = unit / panels % blocks * depth_block_;
      const int64_t batch = unit / panels / blocks;
      packer_.pack(batch, depth, column, panels_.data() + offset_of(batch, depth, column), scratch);
    }
  });
}

bool KeptPanels::is_finite() {
  if (!is_finite_) is_finite_ = machine_.routines.sparse.are_finite({panels_.data(), panels_.data() + panels_.size()});
  return *is_finite_;
}

}  // namespace gradc::cpu
