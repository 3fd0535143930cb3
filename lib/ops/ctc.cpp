#include "ops/families.h"

namespace gradc {

std::vector<Op> alignment_ops() { return {}; }

}  // namespace gradc
