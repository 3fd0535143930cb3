// Shrinks a graph on which two devices differ, into a regression case.
#pragma once

#include <optional>
#include <string>

#include "check/diff.h"
#include "check/shrink.h"

namespace gradc {

struct ShrunkFault {
  Model model;  // Its last step expects the reference's results, so that it is a regression case.
  std::string signature;
};

// Shrinks while `diff` finds the same fault at the same node, or meets the same system failure. Gives nothing if the
// model passes. `defaults` are for each step.
std::optional<ShrunkFault> shrink_fault(const Model& model, ShrinkOptions options, DiffOptions how,
                                        const Call& defaults = {});

}  // namespace gradc
