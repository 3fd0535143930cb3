// {"min": a, "max": b} as an expected result, for a metric whose exact value does not matter.
#pragma once

#include <optional>
#include <string>

#include "support/json.h"
#include "tensor/tensor.h"

namespace gradc::regression {

bool is_value_range(const Json& entry);

// Describes the elements that lie outside it, as NaN does. No tolerance applies.
std::optional<std::string> unmet_range(const Json& entry, const Tensor& got);

}  // namespace gradc::regression
