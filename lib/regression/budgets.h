// The budgets that `gradc test --update` writes into `expect.stats`.
#pragma once

#include <string>
#include <vector>

#include "runtime/call.h"

namespace gradc::regression {

// `stats`, fitted to one step's `runs` on several devices. `kinds` are the graph's "devices".
Json refit_stats(Json stats, const std::vector<CallResult>& runs, const std::vector<std::string>& kinds);

}  // namespace gradc::regression
