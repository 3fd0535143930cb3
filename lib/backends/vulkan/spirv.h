// GLSL to SPIR-V with glslang, and the module's interface from SPIRV-Cross. Safe to call from several threads.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/vulkan/codegen/lowering.h"

namespace gradc::vulkan {

struct Module {
  std::vector<uint32_t> words;
  uint32_t threads = 0;  // In a workgroup.
  uint32_t push_constant_bytes = 0;
};

Module compile_shader(const Shader& shader);

// A module that asks to keep infinities, NaN and -0 in f32, and uses f64, now asks the same for f64. GLSL cannot say
// both, because glslang keeps only the last use of an execution mode.
void preserve_special_f64(Module& module);

}  // namespace gradc::vulkan
