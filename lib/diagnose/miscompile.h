// Checks the compiler, where every kernel is right: the compiled program, in f64, against the graph as it was built.
//
// Bounds on rounding would grow with each node until they allowed anything. So each of the user's nodes is a cut
// point: where it has the same value in both, the built graph goes on from the compiled value, with no error.
#pragma once

#include <optional>

#include "diagnose/kernel_check.h"

namespace gradc {

// The first node or result that the compiler changed in the runner's latest call. Large graphs are not checked.
std::optional<Fault> find_miscompile(Runner& runner, const CheckedCall& checked);

}  // namespace gradc
