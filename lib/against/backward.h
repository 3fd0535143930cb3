// The backward pass as further units of a network, so that gradients are matched and judged as any other value is.
#pragma once

#include <utility>
#include <vector>

#include "against/network.h"

namespace gradc::against {

// Each seed is a value, and the gradient that the pass starts with there. The gradient of NAME becomes "grad.NAME", for
// every float value, input and param that leads to a seed.
void add_backward_pass(Network& network, const std::vector<std::pair<NamedId, Tensor>>& seeds);

}  // namespace gradc::against
