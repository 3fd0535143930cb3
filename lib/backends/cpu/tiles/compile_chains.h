// Machine code for chains. The interpreter spends as long on jumps as on cheap arithmetic, and works on whole chunks.
#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/tiles/lower_body.h"

namespace gradc::cpu {

// Whether gradc was built with Xbyak, runs AVX2 or AVX-512, and may make memory executable.
bool can_compile_chains(const Routines& routines);

inline bool can_compile_along_rows(Function reduction) { return reduction == Function::Add; }

// A chain with a value for each row takes those as its columns.
using CompiledChain = void (*)(const Operand* operands, int64_t rows, int64_t columns);

// A chain that widens or narrows is always compiled.
class CompiledChains {
 public:
  CompiledChains() = default;
  // For tiles of at most `rows`, which are usually `columns` wide, and `last_columns` at the end of the grid.
  CompiledChains(const TileCode& code, const Routines& routines, int64_t rows, int64_t columns, int64_t last_columns);

  // Null for a chain that is left to the interpreter.
  CompiledChain of(const Step& chain) const { return entries_.empty() ? nullptr : entries_[chain.index]; }

 private:
  std::shared_ptr<void> memory_;
  std::vector<CompiledChain> entries_;  // By a chain's first op.
};

}  // namespace gradc::cpu
