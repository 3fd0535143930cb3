// One offline HTML page about a plan: its kernels as a graph, their times and sources, the memory plan, and, for a
// diff, the error along the way. The page itself is the files in page/, and this fills in its data.
//
// The calls are made again, to time the kernels. If one is refused, as for an input with no value, the page says so and
// shows the plan alone.
#pragma once

#include <string>

#include "diagnose/diff.h"

namespace gradc {

std::string format_plan_report(Session& session, const Step& step);

// About the device at fault, or else the last that has kernels. `result` checked every kernel of `trial`, and `verdict`
// is what the command says of it.
std::string format_diff_report(Trial trial, const DiffResult& result, std::string_view verdict);

}  // namespace gradc
