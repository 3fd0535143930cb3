#include "ops/families.h"

namespace gradc {

std::vector<Op> random_ops() { return {}; }

}  // namespace gradc
