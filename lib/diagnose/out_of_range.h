// Finds the value that leaves its dtype's range, by evaluating the program in f64 with the overflow or underflow put in.
#pragma once

#include <optional>

#include "diagnose/kernel_check.h"

namespace gradc {

// The first of the call's overflows on `device` that changes a result.
std::optional<Fault> find_overflow(const CheckedCall& checked, const std::shared_ptr<Device>& device,
                                   const std::shared_ptr<Device>& other);

// The node whose underflow is enough to spoil an element of `node` that is finite in f64.
std::optional<NodeId> find_underflow(const Graph& graph, const NodeValues& slots, NodeId node, int64_t index);

}  // namespace gradc
