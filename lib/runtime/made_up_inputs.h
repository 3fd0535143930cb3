// Values for a call whose results do not matter, such as one that is only timed.
#pragma once

#include <functional>
#include <string>

#include "runtime/session.h"

namespace gradc {

// Gives a seeded value to each input that the step needs and that has none, and tells `note` what it made up. Floats
// are in [0, 1), indices are in range, and other integers and bools are 1. A dimension that has no value is 1.
// Returns what it has bound.
NamedSpecs make_up_inputs(Session& session, const Step& step, const std::function<void(const std::string&)>& note);

}  // namespace gradc
