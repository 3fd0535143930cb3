// Finds the first node to produce NaN or infinity, in the real program on its own device.
//
// What a node passes on is not its doing, and neither is what stays inside a composite. An infinity that was put in an
// input, a constant or a mask counts only if it reaches a result.
#pragma once

#include <optional>
#include <vector>

#include "diagnose/fault.h"
#include "diagnose/kernel_values.h"
#include "runtime/session.h"

namespace gradc {

bool is_finite(const Tensor& tensor);

enum class Search : uint8_t {
  // Looks inside a kernel only if it stores such a value, so it takes little more than reading each value once.
  StoredValues,
  // Evaluates every kernel on the reference, and so finds one that a later node of the same kernel hides, as tanh does.
  EveryNode,
};

// Makes the step's call, and stops it before it changes anything. `Fault::headline()` is a line for the user.
std::optional<Fault> find_non_finite(Session& session, const Step& step, Search search = Search::StoredValues);

// The step's call, which at the first such node throws with ExitStatus::Mismatch, and changes nothing.
CallResult call_checking_finite(Session& session, const Step& step);

// An Observer that does the search.
class FiniteWatch {
 public:
  // With `result`, it looks only for the cause of that one of the program's outputs and commits.
  explicit FiniteWatch(Search search, std::optional<size_t> result = std::nullopt) : search_(search), result_(result) {}

  void operator()(Executable& executable, size_t next_kernel);

  std::optional<Fault> fault;
  NodeId culprit = kNoNode;  // The fault's node in the plan's program,
  WrongElement element;      // and its first such element, with nothing to compare it to.

 private:
  // Where a value's NaNs and infinities come from.
  struct Taint {
    NodeId source = kNoNode;
    bool is_deliberate = false;
    std::optional<size_t> kernel{};
    WrongElement element{};
  };

  void begin(const Executable& executable);
  void scan(const std::vector<NodeId>& wanted, const NodeValues& inputs, std::optional<size_t> kernel);
  void note(NodeId id, const reference::Array& value, const std::vector<reference::Array>& args,
            std::optional<size_t> kernel);
  void finish_kernel(const Executable& executable, size_t kernel);
  void report(const Taint& taint);

  Search search_;
  std::optional<size_t> result_;
  const Plan* plan_ = nullptr;
  std::vector<std::vector<Written>> written_;
  std::vector<bool> is_result_;
  std::vector<bool> is_visible_;  // Whether another of the user's nodes, or the caller, gets the value.
  std::vector<Taint> taints_;
  NodeValues inputs_;
};

}  // namespace gradc
