// One replay as a Chrome trace, for Perfetto or chrome://tracing: a span for each kernel, by the device's own clock,
// and a counter of the arena's live bytes.
#pragma once

#include <string>

#include "runtime/session.h"

namespace gradc {

// Fails unless a call like this one, on this device, leaves a recording whose kernels can be timed.
void check_can_profile(const Device& device, const Call& call);

// Replays the session's latest recording, updates included, so it comes after the last call.
std::string profile_as_trace(Session& session);

}  // namespace gradc
