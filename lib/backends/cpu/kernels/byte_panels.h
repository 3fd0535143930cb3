// The signed operand of a product of bytes, packed as its dot products read it.
#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/kernels/product_plan.h"

namespace gradc::cpu {

class BytePanels {
 public:
  // A weight's are shared by every recording that reads it the same way.
  static std::shared_ptr<BytePanels> of(const Factor& b, Machine& machine);
  BytePanels(const Factor& b, Machine& machine);
  BytePanels(const BytePanels&) = delete;

  // Packs the operand, unless it is a weight that has not been written since.
  void refresh();

  int64_t steps() const { return steps_; }
  int64_t panel_bytes() const { return steps_ * width_ * kStepBytes; }
  const BytePanel& at(int64_t batch, int64_t column) const {
    return panels_[batch % batch_ * across_ + column / width_];
  }

 private:
  void pack(int64_t index, std::byte* scratch);
  void spill(int64_t index);
  int8_t* weights_of(int64_t index) const { return as<int8_t>(weights_.data()) + index * panel_bytes(); }

  Factor b_;
  const HostStorage* weight_;  // Or null.
  std::byte* const address_;   // Of the weight. The plan's Address dies with its recording, which this may outlive.
  Machine& machine_;
  int64_t width_;
  int64_t steps_;
  int64_t batch_;  // 1 if the whole batch shares the operand.
  int64_t across_;
  int64_t most_spills_;  // For each half of a panel.
  std::vector<BytePanel> panels_;
  Memory weights_;
  Memory spills_;
  uint64_t version_ = 0;
};

}  // namespace gradc::cpu
