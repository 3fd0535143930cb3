// Places every computed value in the arena. A value's bytes are handed on after the wave of its last reader, so reuse
// adds no hazard that the barriers between waves do not already cover. An output's bytes are never handed on.
#pragma once

#include "device/plan.h"
#include "device/target.h"

namespace gradc {

// A guarded value has this many spare bytes on each side.
constexpr int64_t kGuardBytes = 64;

void plan_memory(Plan& plan, const Target& target, bool reuse, bool guarded);

}  // namespace gradc
