// Watches one call of the real program, a kernel at a time, for the first thing that rounding does not explain: a slot
// that does not hold what the call gave, a value that changes while it is live, or a kernel whose result is wrong for
// the inputs that it read.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "diagnose/kernel_check.h"
#include "runtime/session.h"

namespace gradc {

// How far one stored value is from the reference.
struct ValueError {
  BufferId buffer = -1;
  NodeId node = kNoNode;  // Of the plan's program.
  size_t kernel = 0;
  double ulps = 0;    // Made by this kernel, on its own inputs, at the element with the greatest excess.
  double excess = 0;  // That error over what rounding explains. Above 1, the kernel is wrong.
  // Made so far: the greatest error against an f64 run of the whole program, over the value's root mean square.
  double drift = 0;
};

struct Findings {
  Plan plan{};
  NodeValues slots{};  // As the call found them.
  std::optional<Fault> fault{};
  std::optional<Suspect> suspect{};  // For a wrong kernel.
  BufferId overwritten = -1;
  std::vector<std::pair<Overflow, size_t>> overflows{};  // The first few, with their kernels.
  std::vector<ValueError> values{};
};

class Audit {
 public:
  // A survey goes on past a fault, and measures each value's drift too.
  Audit(Session& session, bool survey) : session_(session), survey_(survey) {}

  void operator()(Executable& executable, size_t next_kernel);  // As an Observer.

  Findings findings;

 private:
  void begin(const Executable& executable);
  void check_results(const Executable& executable, size_t kernel);
  double drift_of(NodeId node, const Tensor& got);
  void check_unchanged(BufferId buffer, const Tensor& now, std::optional<size_t> reader);

  Session& session_;
  bool survey_;
  std::vector<std::vector<Written>> written_;
  NodeValues inputs_;                                   // Of the kernel that is running.
  std::unordered_map<BufferId, Tensor> live_;           // As they were written.
  std::unordered_map<BufferId, Tensor> given_;          // The slots and constants that the host has a value for.
  std::unordered_map<NodeId, reference::Array> exact_;  // For a survey.
};

}  // namespace gradc
