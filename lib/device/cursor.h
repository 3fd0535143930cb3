// Follows a plan from kernel to kernel on the host, through each pass of its loops.
#pragma once

#include <vector>

#include "device/plan.h"
#include "graph/loops.h"

namespace gradc {

// The few bytes that decide where a plan goes.
class LoopControls {
 public:
  virtual ~LoopControls() = default;
  virtual void read(BufferId buffer, std::span<std::byte> bytes) = 0;
  virtual void write(BufferId buffer, std::span<const std::byte> bytes) = 0;
};

// A pass runs from the kernel after a LoopBegin to the LoopEnd. A loop of no passes goes on after its LoopEnd.
class PlanCursor {
 public:
  explicit PlanCursor(const Plan& plan) : plan_(plan), made_(plan.loops.size()), counts_(plan.loops.size()) {}

  size_t kernel() const { return kernel_; }
  void restart() {
    kernel_ = 0;
    open_.clear();
  }
  void move_to(size_t kernel) { kernel_ = kernel; }  // Within a pass, or outside any loop.
  // Steps over the present kernel. At a marker, it returns the loop whose parts may have moved.
  LoopId advance(LoopControls& controls);

  std::span<const int64_t> made() const { return made_; }  // As Plan::offset_of takes them.
  Passes passes() const;                                   // For messages.

 private:
  const Plan& plan_;
  size_t kernel_ = 0;
  std::vector<int64_t> made_;
  std::vector<int64_t> counts_;
  std::vector<LoopId> open_;
};

}  // namespace gradc
