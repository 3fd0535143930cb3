// Finds the first node to produce NaN or infinity, in the real program on its own device.
//
// What a node passes on is not its doing, and neither is what stays inside a composite. An infinity that was put in an
// input, a constant or a mask counts only if it reaches a result.
#pragma once

#include <optional>

#include "diagnose/fault.h"
#include "diagnose/trial.h"

namespace gradc::diagnose {

enum class Search : uint8_t {
  // Looks inside a kernel only if it stores such a value, so it takes little more than reading each value once.
  StoredValues,
  // Evaluates every kernel on the reference, and so finds one that a later node of the same kernel hides, as tanh does.
  EveryNode,
};

// Makes the step's call, and stops it before it changes anything. `Fault::headline()` is a line for the user.
std::optional<Fault> find_non_finite(Session& session, const Step& step, Search search = Search::StoredValues);

// The step's call, which at the first such node throws a mismatch, and changes nothing.
CallResult call_checking_finite(Session& session, const Step& step);

// The first node to produce one that reaches `result`, or any result, and the underflow behind it if there is one.
// Its element is also computed in f64 and on `other`, unless that is null.
Fault trace_non_finite(const Trial& trial, size_t call, std::optional<size_t> result,
                       const std::shared_ptr<Device>& other);

}  // namespace gradc::diagnose
