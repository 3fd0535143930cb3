#include "support/error.h"
#include "vulkan/codegen/lowering.h"

namespace gradc::vulkan {

bool has_attention_kernel(const AttentionShape&, const Capabilities&) { return false; }
void lower(const AttentionKernel&, Lowering&) { ensure(false, "attention is decomposed"); }
void lower(const AttentionBackKernel&, Lowering&) { ensure(false, "attention is decomposed"); }

}  // namespace gradc::vulkan
