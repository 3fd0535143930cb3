// Lets the bytes that pass between quantised operators be compared with floats.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "model/model.h"

namespace gradc::against {

// The same model, in which the result of each such operator is dequantised and then quantised again, which changes
// nothing. A result that `is_kept` stays as it is.
std::shared_ptr<const Model> with_levels_as_floats(std::shared_ptr<const Model> model,
                                                   const std::function<bool(const std::string&)>& is_kept);

}  // namespace gradc::against
