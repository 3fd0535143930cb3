#include "ops/families.h"

namespace gradc {

std::vector<Op> fourier_ops() { return {}; }

}  // namespace gradc
