#include "compiler/plan.h"

#include <numeric>

namespace gradc {

int64_t Plan::arena_bytes() const { return std::accumulate(blocks.begin(), blocks.end(), int64_t{0}); }

}  // namespace gradc
