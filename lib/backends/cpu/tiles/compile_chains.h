// Machine code for chains of the cheapest ops, which would otherwise spend as long on jumps as on arithmetic.
#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/tiles/lower_body.h"

namespace gradc::cpu {

// It holds none unless gradc was built with Xbyak, runs AVX2 or AVX-512, and may make memory executable.
class CompiledChains {
 public:
  CompiledChains() = default;
  // For tiles of at most `rows`.
  CompiledChains(const TileCode& code, const Routines& routines, int64_t rows);

  // Null for a chain that is left to the interpreter. One with a value for each row takes any number of those.
  CompiledChain of(const Step& chain) const { return entries_.empty() ? nullptr : entries_[chain.index]; }

 private:
  std::shared_ptr<void> memory_;
  std::vector<CompiledChain> entries_;  // By a chain's first op.
};

}  // namespace gradc::cpu
