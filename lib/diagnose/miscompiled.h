// Checks the compiler, where every kernel is right: the compiled program, in f64, against the graph as it was built.
//
// Bounds on rounding would grow with each node until they allowed anything. So wherever one of the user's nodes has the
// same value in both, the built graph goes on from the compiled value, with no error.
#pragma once

#include <optional>

#include "diagnose/audit.h"
#include "diagnose/trial.h"

namespace gradc {

// The first node or result that the compiler changed. Large graphs are not checked.
std::optional<Fault> find_miscompiled(const Findings& findings, const Trial& trial, Session& session, size_t call);

}  // namespace gradc
