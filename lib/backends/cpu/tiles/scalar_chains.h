// Machine code for the few values that a tile has for each of its rows, such as a norm's, one after another.
#pragma once

#include "backends/cpu/tiles/vector_assembler.h"

#ifdef GRADC_HAS_ASSEMBLER
#include <span>

#include "backends/cpu/tiles/compile_chains.h"

namespace gradc::cpu {

// Whether it has only sums, products, quotients and roots of floats.
bool is_scalar_arithmetic(std::span<const ChainOp> ops);

CompiledChain assemble_scalar_chain(Xbyak::CodeGenerator& code, std::span<const ChainOp> ops,
                                    std::span<const Place> places);

}  // namespace gradc::cpu

#endif
