#include "ops/families.h"

namespace gradc {

std::vector<Op> linear_algebra_ops() { return {}; }

}  // namespace gradc
