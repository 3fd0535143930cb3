// A row kernel as a part of another shader.
#pragma once

#include <string>

#include "backends/vulkan/codegen/shader_writer.h"

namespace gradc::vulkan {

// The most shared memory that a thread needs: one partial result of each type.
constexpr int kPartialBytes = 28;

// Defines run_rows() of shaders/row.glsl, for a kernel of one row that the whole workgroup shares.
std::string write_single_row(const RowKernel& kernel, int threads, ShaderWriter& shader);

}  // namespace gradc::vulkan
