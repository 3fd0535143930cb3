// What --matmul-precision int8 may do to the partner of quantised weights. See graph/matmul_precision.h.
#pragma once

#include "numerics/estimate.h"

namespace gradc::numerics {

// `x` as a device quantises it. A group with an infinity or a NaN stays as it is.
reference::Array quantised(const reference::Array& x);

// The same, with a bound that also covers `x`'s own. It is a whole step only where an element could round either way,
// so a product that is off by more than its quantising explains is still caught.
Estimate quantised(const Estimate& x);

// Each element's magnitude raised to the largest in its group.
reference::Array peaks_of_groups(const reference::Array& x);

}  // namespace gradc::numerics
