// Finds a result that rounding has left with no right digit, though every kernel is right, and the node that did it.
//
// A result that is zero has no digits to lose. So this passes over one that is zero in exact arithmetic, as the
// gradient of a bias before a batch norm is, and one that is zero to within the rounding of its inputs, as a gradient
// at a minimum is. It also passes over the errors that come of ties, kinks and masks.
#pragma once

#include <optional>

#include "diagnose/kernel_check.h"

namespace gradc {

// For one device, through the calls of a trial in order.
class LostDigitsCheck {
 public:
  // `checked` is the runner's latest call. Unless it `doubts_all`, only results that are far from `other`, another
  // device's, are in doubt.
  std::optional<Fault> check(Runner& runner, const CheckedCall& checked, const NamedTensors& other, bool doubts_all);

 private:
  bool has_excused_ = false;  // State may then hold harmless noise, which no two devices share.
};

}  // namespace gradc
