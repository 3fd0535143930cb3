#include "ops/families.h"

namespace gradc {

std::vector<Op> control_ops() { return {}; }

}  // namespace gradc
