// The gradient rule of each primitive. At ties, kinks and zeros they give what PyTorch gives.
#pragma once

#include <vector>

#include "graph/value.h"

namespace gradc {

// A gradient for each of the request's inputs. A missing or empty one is zero.
std::vector<Value> input_gradients(const GradientRequest& request);

}  // namespace gradc
