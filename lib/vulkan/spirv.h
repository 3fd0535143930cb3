// GLSL to SPIR-V with glslang, and the module's interface from SPIRV-Cross. Safe to call from several threads.
#pragma once

#include <cstdint>
#include <vector>

#include "vulkan/codegen/lowering.h"

namespace gradc::vulkan {

struct Module {
  std::vector<uint32_t> words;
  uint32_t threads = 0;  // In a workgroup.
  uint32_t push_constant_bytes = 0;
};

Module compile_shader(const Shader& shader);

}  // namespace gradc::vulkan
