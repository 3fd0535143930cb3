// Shrinks a graph on which two devices differ, into a regression case.
#pragma once

#include <optional>
#include <string>

#include "diagnose/diff.h"
#include "fuzz/shrink.h"

namespace gradc {

// Shrinks while `diff` finds the same fault at the same node, or meets the same system failure. Gives nothing if the
// model passes. `defaults` are for each step. The result's last step expects the reference's results.
std::optional<ShrunkFault> shrink_fault(const Case& model, ShrinkOptions options, DiffOptions how,
                                        const Call& defaults = {});

}  // namespace gradc
