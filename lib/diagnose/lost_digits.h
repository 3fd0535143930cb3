// Finds a result that rounding has left with no right digit, though every kernel is right, and the node that did it.
//
// A result that is zero has no digits to lose. So this passes over one that is zero in exact arithmetic, as the
// gradient of a bias before a batch norm is, and one that is zero to within the rounding of its inputs, as a gradient
// at a minimum is. It also passes over the errors that come of ties, kinks and masks.
#pragma once

#include <optional>

#include "diagnose/audit.h"
#include "diagnose/trial.h"

namespace gradc {

// Watches one device through the calls of a trial, in order.
class DigitWatch {
 public:
  explicit DigitWatch(const Trial& trial) : trial_(trial) {}

  // `got` are the device's results of a call, and `findings` and `session` are its audit's. Unless it `looks_at_all`,
  // only results that are far from `other`, another device's, are in doubt.
  std::optional<Fault> check(size_t call, const Findings& findings, Session& session, const NamedTensors& got,
                             const NamedTensors& other, bool looks_at_all);

 private:
  const Trial& trial_;
  bool has_excused_ = false;  // State may then hold harmless noise, which no two devices share.
};

}  // namespace gradc
