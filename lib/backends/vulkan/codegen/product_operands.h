// How a tiled product reads its operands: in place, or from a packed copy.
#pragma once

#include <string>
#include <string_view>

#include "backends/vulkan/codegen/indexer.h"

namespace gradc::vulkan {

struct Operand {
  std::string_view name;  // "a" or "b".
  Access access;
  AxisGroup own;  // The rows or the columns.
  bool along_depth = false;
  int lanes = 1;
};

// The function that loads a run of the operand. The matrix units take its bits, and the others its values.
std::string write_loader(const Operand& operand, const ContractionKernel& kernel, Units units, ShaderWriter& shader);

// Operand b as shaders/packed.glsl has it.
class PackedOperand {
 public:
  // Adds the dispatch that packs it, with its depth padded to whole steps.
  PackedOperand(const Operand& b, const ContractionKernel& kernel, const ProductShape& shape, const Tiling& tiling,
                Lowering& lowering);

  PackedParameters parameters_in(ShaderWriter& shader) const;

 private:
  int64_t depth_;
  int64_t size_;
  BufferId buffer_;
};

}  // namespace gradc::vulkan
