// Watches one call of the real program, a kernel at a time, for the first thing that rounding does not explain: a slot
// that does not hold what the call gave, a value that changes while it is live, or a kernel whose result is wrong for
// the inputs that it read.
#pragma once

#include <optional>
#include <vector>

#include "diagnose/fault.h"
#include "diagnose/kernel_values.h"
#include "diagnose/trial.h"
#include "numerics/estimate.h"

namespace gradc::diagnose {

// How far one stored value is from the reference.
struct ValueError {
  NodeId node = kNoNode;  // Of the plan's program.
  size_t kernel = 0;
  double ulps = 0;    // Made by this kernel, on its own inputs, at the element with the greatest excess.
  double excess = 0;  // That error over what rounding explains. Above 1, the kernel is wrong.
  // Made so far: the greatest error against an f64 run of the whole program, over the value's root mean square.
  double drift = 0;
};

struct CheckedCall {
  size_t call = 0;
  Plan plan{};
  std::vector<ValueError> errors{};                                // In the order of the kernels.
  std::vector<std::pair<numerics::Overflow, size_t>> overflows{};  // The first few, with their kernels.
  NodeValues slots{};                                              // As the call found them.
  Outcome outcome{};
  std::optional<Fault> fault{};
};

// Makes the runner's next call. With `every_kernel`, it goes on past a fault, and measures drift too. A wrong element
// is also computed on `other`, unless that is null.
CheckedCall check_kernels(Runner& runner, bool every_kernel, const std::shared_ptr<Device>& other);

}  // namespace gradc::diagnose
