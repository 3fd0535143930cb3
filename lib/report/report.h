// Pictures of a plan or a run.
#pragma once

#include <string>
#include <vector>

#include "device/plan.h"
#include "diagnose/diff.h"
#include "runtime/session.h"

namespace gradc::report {

// One offline HTML page about a plan: its kernels as a graph, their times and sources, the memory plan, and, for a
// diff, the error along the way. The page itself is the files in page/, and this fills in its data.
//
// The calls are made again, to time the kernels. If one is refused, as for an input with no value, the page says so and
// shows the plan alone.
std::string format_plan_report(Session& session, const Step& step);

// About the device at fault, or else the last that has kernels. `result` checked every kernel of `trial`, and `verdict`
// is what the command says of it.
std::string format_diff_report(diagnose::Trial trial, const diagnose::DiffResult& result, std::string_view verdict);

// A plan for a device that has no kernels is drawn with a box for each primitive.
// `outputs` names the first of the plan's outputs.
std::string format_dot(const Plan& plan, const std::vector<std::string>& outputs, bool has_kernels);

// Fails unless a call like this one, on this device, leaves a recording whose kernels can be timed.
void check_can_profile(const Device& device, const Call& call);

// Replays the session's latest recording, updates included, so it comes after the last call.
std::string profile_as_trace(Session& session);

}  // namespace gradc::report
