// How many threads are worth starting.
#pragma once

namespace gradc {

// The cores that this process may use, by its affinity and its control group's quota.
int available_cores();

}  // namespace gradc
