// What a driver's compiler says of each shader: its registers, its spills and so on.
#pragma once

#include "backends/vulkan/codegen/lowering.h"
#include "backends/vulkan/context.h"

namespace gradc::vulkan {

// GRADC_VULKAN_STATISTICS=1 asks for them.
bool wants_statistics();

// Writes one line of JSON to standard error, even if the driver has nothing to say.
void report_statistics(const Context& context, const Shader& shader, VkPipeline pipeline);

}  // namespace gradc::vulkan
