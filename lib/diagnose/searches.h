// The searches that a diff makes for the cause of a disagreement. Each has a source file of its own.
#pragma once

#include <optional>

#include "diagnose/fault.h"
#include "diagnose/kernel_check.h"
#include "diagnose/trial.h"

namespace gradc::diagnose {

// Each guess is launched `tries` times.
Fault find_unsteady(const Trial& trial, size_t call, int tries);

// The first node or result that the compiler changed in the runner's latest call. Large graphs are not checked.
std::optional<Fault> find_miscompile(Runner& runner, const CheckedCall& checked);

// The first of the call's overflows on `device` that changes a result.
std::optional<Fault> find_overflow(const CheckedCall& checked, const std::shared_ptr<Device>& device,
                                   const std::shared_ptr<Device>& other);

// The node whose underflow is enough to spoil an element of `node` that is finite in f64.
std::optional<NodeId> find_underflow(const Graph& graph, const NodeValues& slots, NodeId node, int64_t index);

// For one device, through the calls of a trial in order.
class LostDigitsCheck {
 public:
  // `checked` is the runner's latest call. Unless it `doubts_all`, only results that are far from `other`, another
  // device's, are in doubt.
  std::optional<Fault> check(Runner& runner, const CheckedCall& checked, const NamedTensors& other, bool doubts_all);

 private:
  bool has_excused_ = false;  // State may then hold harmless noise, which no two devices share.
};

}  // namespace gradc::diagnose
