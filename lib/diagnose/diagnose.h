// Explanations for a call whose results differ. Each looks at one device, and gives a fault without its device or call.
#pragma once

#include <optional>

#include "diagnose/audit.h"
#include "diagnose/trial.h"

namespace gradc {

// Completes the fault that an audit found: the node inside a wrong kernel, or the kernel that overwrote a value.
Fault pin_down(Findings& findings, const Trial& trial, size_t call, const std::shared_ptr<Device>& other);

// For a call whose bits change, from run to run or when its kernels run one at a time. It finds the first kernel that
// shows it, and tries each guess `tries` times.
Fault find_unsteady(const Trial& trial, size_t call, int tries);

// The first of the audit's overflows that changes a result.
std::optional<Fault> find_overflow(const Findings& findings, const Trial& trial, const std::shared_ptr<Device>& other);

// The first node to produce a NaN or an infinity that reaches `result`, or any result, and the underflow behind it if
// there is one.
Fault trace_non_finite(const Trial& trial, size_t call, std::optional<size_t> result,
                       const std::shared_ptr<Device>& other);

}  // namespace gradc
