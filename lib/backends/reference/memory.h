// Memory for arrays. The system takes longer to hand out fresh pages than a node takes to fill them, so a large block
// is kept for the next array of its size.
#pragma once

#include <cstddef>
#include <memory>

#include "tensor/shape.h"

namespace gradc::reference {

// Zeros, eight bytes to an element.
std::shared_ptr<std::byte> allocate_numbers(const Shape& shape);

}  // namespace gradc::reference
