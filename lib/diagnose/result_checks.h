// Compares what kernels stored with what the reference makes of their inputs. That is nearly all of a diff's time, and
// no kernel's check needs another's, so several go on while the device runs the kernels that follow.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <vector>

#include "diagnose/kernel_values.h"
#include "numerics/compare.h"
#include "numerics/estimate.h"
#include "support/threads.h"

namespace gradc::diagnose {

struct KernelResult {
  NodeId node = kNoNode;
  Tensor got{};
  double drift = 0;
  numerics::Comparison comparison{};  // The check fills it in.
};

// One run of one kernel.
struct KernelRun {
  size_t kernel = 0;
  Passes passes{};
  NodeValues inputs{};
  std::vector<KernelResult> results{};
  std::vector<numerics::Overflow> overflows{};  // The check fills them in.
};

class ResultChecks {
 public:
  // `on_checked` gets each run once it is checked, in the order that they were added, and on the caller's thread.
  ResultChecks(const Plan& plan, std::function<void(const KernelRun&)> on_checked)
      : plan_(plan), on_checked_(std::move(on_checked)) {}

  void add(KernelRun run);
  void finish();  // Waits for every check.

 private:
  struct Check {
    KernelRun run;
    int64_t elements = 0;
    std::optional<Job> job{};
  };

  void finish_oldest();

  const Plan& plan_;
  std::function<void(const KernelRun&)> on_checked_;
  std::list<Check> checks_;
  int64_t elements_ = 0;                        // Of them all.
  size_t most_checks_ = 2 * available_cores();  // They end in order, so a long one would leave cores idle.
};

}  // namespace gradc::diagnose
