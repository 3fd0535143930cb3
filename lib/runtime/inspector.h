// A look at a compiled call on its device: between two of its kernels, or after it has run.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "device/device.h"
#include "graph/loops.h"

namespace gradc {

class Inspector {
 public:
  virtual ~Inspector() = default;

  virtual const Plan& plan() const = 0;
  virtual const DeviceInfo& device() const = 0;
  virtual Tensor read(BufferId buffer) const = 0;  // What the buffer holds now.
  // Of the loops around the next kernel: their passes as messages number them, and how many one has made.
  virtual Passes passes() const = 0;
  virtual int64_t passes_made(LoopId loop) const = 0;
  // What the device runs for a kernel: its GLSL, or its list of routines.
  virtual std::string source_of(size_t kernel) const = 0;

  // Runs these kernels, which include only whole loops. Short of the commits, that changes no param or state.
  virtual void launch(size_t first_kernel, size_t end_kernel) = 0;
  // Runs every kernel, commits too, and times each on the device. In a loop, that is the sum over the passes.
  virtual std::vector<KernelTime> profile() = 0;
};

// Called before each kernel, and once after the last with `next_kernel` past the end. The plan is the real one, with
// its fusion and its reuse of memory, run one kernel at a time. Each pass of a loop starts with the kernel after its
// LoopBegin and ends with its LoopEnd, so the kernel before `next_kernel` is always the one that has just taken effect.
using Observer = std::function<void(Inspector& inspector, size_t next_kernel)>;

}  // namespace gradc
