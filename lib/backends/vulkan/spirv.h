// GLSL to SPIR-V with glslang. Safe to call from several threads.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/vulkan/codegen/lowering.h"

namespace gradc::vulkan {

using Module = std::vector<uint32_t>;

// Fails unless the module has the shader's interface, as SPIRV-Cross reads it. Debian's cannot read a module that uses
// matrix units, whose interface comes from the same lines of common.glsl as any other's.
Module compile_shader(const Shader& shader);

// A module that asks to keep infinities, NaN and -0 in f32, and uses f64, now asks the same for f64. GLSL cannot say
// both, because glslang keeps only the last use of an execution mode.
void preserve_special_f64(Module& module);

}  // namespace gradc::vulkan
